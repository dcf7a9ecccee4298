"""The backtest as one HTML page that needs no script and no network."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from stream.offline import summary
from stream.offline.backtest import Backtest
from stream.offline.evaluation import Evaluation
from stream.offline.report import curves, drivers, fields


def render_report(result: Evaluation, backtest: Backtest) -> str:
    pages = Environment(
        loader=PackageLoader(__name__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters.update(number=summary.number, percent=summary.percent, money=summary.money)
    modules = {"summary": summary, "curves": curves, "drivers": drivers, "fields": fields}
    return pages.get_template("report.html").render(result=result, backtest=backtest, **modules)
