"""Files as people bring them: one table reader, one label matcher, one grid matcher."""
