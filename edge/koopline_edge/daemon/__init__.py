"""The process that serves one line: it joins the connectors, the engine and the store."""
