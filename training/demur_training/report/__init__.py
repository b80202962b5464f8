"""One self-contained HTML page that tells a risk owner how often the answers are wrong."""

from demur_training.report.page import render_report

__all__ = ["render_report"]
