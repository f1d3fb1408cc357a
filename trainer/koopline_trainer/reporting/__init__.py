"""Self-contained HTML reports: one file with its styles and charts inside, which fetches nothing."""

from koopline_trainer.reporting.charts import ACCENT, CONTRAST, MUTED, chart_style, inline_image, new_figure
from koopline_trainer.reporting.page import write_page

__all__ = ["ACCENT", "CONTRAST", "MUTED", "chart_style", "inline_image", "new_figure", "write_page"]
