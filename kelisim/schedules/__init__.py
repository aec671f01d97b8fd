"""Pure order: pipeline action lists and the serving batch policy."""
