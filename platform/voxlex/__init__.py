"""How work runs: study files, jobs, planning, clusters and the result store."""
