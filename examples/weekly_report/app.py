"""The weekly report: analysts and an illustrator work in parallel, then a writer makes the document."""

import functools
from pathlib import Path

from pydantic import BaseModel

from triga import Agent, App, Call, Context, File, NotFound, Pool, Team, ToolError, Verdict, tool

from .chart import draw_chart
from .document import count_images, write_document
from .reading import read_sales
from .sales import Overview, RegionFigures, Sales, overview, region_figures

GOAL = "Write the weekly sales report: a Word document with a comment on each region and a revenue chart."
SAMPLE = Path(__file__).with_name("sales.csv")
POOL = "reports"
DOCUMENT = "weekly-report.docx"


class Comment(BaseModel):
    region: str
    text: str


class Report(BaseModel):
    summary: str
    document: File


@tool(effect="read", pool=POOL, timeout=60)
def week_overview(ctx: Context) -> Overview:
    """Get the week's dates, its regions, and the totals over all of them."""
    return overview(_sales(ctx))


@tool(effect="read", pool=POOL, timeout=60)
def region_sales(ctx: Context, region: str) -> RegionFigures:
    """Get one region's figures for the week, beside those of the week before."""
    return region_figures(_sales(ctx), region)


@tool(effect="idempotent", pool=POOL, timeout=120)
def revenue_chart(ctx: Context) -> File:
    """Draw the chart of revenue by region."""
    sales = _sales(ctx)
    ctx.progress(f"drawing {len(sales.regions)} regions")
    return ctx.files.save("revenue.png", draw_chart(sales))


class Typesetter:
    """Holds the report's byline. A tool that needs a setting of its own can be a method, as here."""

    def __init__(self, byline: str) -> None:
        self._byline = byline

    @tool(effect="idempotent", pool=POOL, timeout=120)
    def write_report(self, ctx: Context, chart: str, summary: str, comments: list[Comment]) -> File:
        """Write the Word document. It takes its table of figures from the sales file.

        Args:
            chart: The id of the chart's file.
            summary: Two or three sentences on the week as a whole.
            comments: One for each region.
        """
        ctx.progress("writing the document")
        commentary = {comment.region: comment.text for comment in comments}
        sales, image = _sales(ctx), _picture(ctx, chart)
        document = write_document(
            sales, summary=summary, commentary=commentary, chart=image, byline=self._byline
        )
        return ctx.files.save(DOCUMENT, document)


def chart_is_in_report(ctx: Context, report: Report) -> str | None:
    """Checks for the chart by opening the document, rather than trusting the writer or the Inspector."""
    if report.document.name != DOCUMENT:
        return f"{report.document.name} is not the report. Give the file that write_report returned."
    if not count_images(report.document.read_bytes()):
        return "The report's image is missing. Write it again, with the id of the chart's file."
    return None


def only_saves_files(call: Call) -> Verdict:
    """Allows two tools despite the untrusted sales upload, since they change nothing outside the run."""
    return Verdict.allow(despite_untrusted=call.tool in ("revenue_chart", "write_report"))


def build_app(model: str | None = None) -> App:
    """Builds the app. Without a model, every agent's replies are scripted, and the byline says so."""
    from .script import scripted_model

    author = model or "a scripted model, not a language model"
    typesetter = Typesetter(f"Text by {author}. Table and chart computed from the sales file.")
    analyst = Agent(
        "analyst",
        description="Comments on one region.",
        instructions="Call region_sales, then comment in two sentences. Use only the figures that it gave.",
        tools=[region_sales],
        output=Comment,
    )
    illustrator = Agent(
        "illustrator",
        description="Draws the revenue chart.",
        instructions="Call revenue_chart once, and answer with the id of its file.",
        tools=[revenue_chart],
        output=File,
    )
    writer = Agent(
        "writer",
        description="Writes the Word document. It needs every comment and the chart.",
        instructions="Call week_overview, then write_report. Answer with the summary and the document's id.",
        tools=[week_overview, typesetter],
        output=Report,
    )
    planner = Agent(
        "planner",
        instructions="Call week_overview to learn the regions. Give each region a task of its own.",
        tools=[week_overview],
    )
    team = Team(
        "report", [analyst, illustrator, writer], planner=planner, output=Report, checks=[chart_is_in_report]
    )
    pools = [Pool(POOL, concurrency=4)]
    return App(team, model=model or scripted_model(), pools=pools, interceptors=[only_saves_files])


def _sales(ctx: Context) -> Sales:
    for file in ctx.files:
        return _read(file)
    raise ToolError("The run was given no sales file.")


@functools.lru_cache(maxsize=4)
def _read(file: File) -> Sales:
    return read_sales(file.read_bytes())


def _picture(ctx: Context, reference: str) -> bytes | None:
    """Returns the chart, or None if it is not found. Like many document converters, it reports no error."""
    try:
        file = ctx.files.get(reference)
    except NotFound:
        return None
    return file.read_bytes() if file.media_type == "image/png" else None
