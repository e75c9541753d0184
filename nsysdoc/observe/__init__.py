"""The one loop that watches a job, and its probes. It only reads, and appends what it reads to a recording."""
