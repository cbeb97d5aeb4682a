"""The device queue: a supervised worker process for each adapter."""
