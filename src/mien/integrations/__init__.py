"""Clients for external systems: MQTT, webhooks, Home Assistant and Frigate."""
