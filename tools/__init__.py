"""The command line, reports, the web page and exporters."""
