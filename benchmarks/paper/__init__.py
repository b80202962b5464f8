"""The tables of the ReVaR slides, measured on data that fits two cores."""
