"""What a traced program spent its time on: call trees, stacks and MPI."""
