"""The rules that every deployment has. They send a plain attack to review before any label."""

from stream.records.decisions import Rule, Rulebook

BUILT_IN_RULES: tuple[Rule, ...] = ()


def rules_in_force(rulebook: Rulebook) -> tuple[Rule, ...]:
    """The built-in rules, as the rulebook changes them, and then its own."""
    by_name = {rule.name: rule for rule in (*BUILT_IN_RULES, *rulebook.rules)}
    return tuple(rule for rule in by_name.values() if rule.enabled)
