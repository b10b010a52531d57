"""The report: one offline HTML page with every result."""
