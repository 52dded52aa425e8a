"""The routes of the JSON API, with one router in each module. Endpoint docstrings appear in the OpenAPI document."""
