"""The report that users hold: its contents, and its page."""

import html
import os

from broadloom.host.files import replacing
from broadloom.report.contents import Contents


class Report(Contents):
    """Made by `Model.report`."""

    def to_html(self) -> str:
        """One page that loads nothing and runs nothing."""
        from broadloom.report.page import page

        return page(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page, atomically."""
        with replacing(path) as scratch:
            scratch.write_text(self.to_html(), "utf-8")

    def _repr_html_(self) -> str:
        """In a frame, so that its styles and the notebook's leave each other alone."""
        style = "width:100%;height:80vh;border:0"
        return f'<iframe sandbox title="Model report" style="{style}" srcdoc="{html.escape(self.to_html())}"></iframe>'
