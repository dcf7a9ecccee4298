from tests.events.history.samples import table


def test_files_without_ids_are_sent_with_ids_of_their_own(pipeline, tmp_path):
    for name, amount in (("first", 1), ("second", 2)):
        table(amount=[amount], fraud=[1]).write_csv(tmp_path / f"{name}.csv")
    for name in ("first", "second", "first"):
        pipeline.command("send", tmp_path / f"{name}.csv", timeout=300)
    first, second, again = (sent["transaction_id"] for sent in pipeline.read("transactions", 3))
    assert first == again != second
    assert [label["transaction_id"] for label in pipeline.read("labels")] == [first, second, first]
