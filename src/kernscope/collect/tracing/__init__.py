"""Recording a whole program: the libraries that are loaded into it, and what runs beside it."""
