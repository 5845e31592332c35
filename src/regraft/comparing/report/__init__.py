"""Put what was found into the user's names.

`findings_builder` collects the faults as they are found, and `error_regions` says where in a tensor each error sits.
`html_page` shows the findings as one page.
"""
