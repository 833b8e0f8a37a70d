"""`backtest`: train on the past, then replay each later period with only what was known by its end.

`replay` runs it. `knowledge` separates what training is told from the truth, `scenes` scores each period,
`desks` spends each method's budget, `outcome` counts what was caught, and `files` and `page` write that.
"""
