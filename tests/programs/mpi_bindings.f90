! The same calls through each of Fortran's three bindings, whose number is the tag.
subroutine by_header(rank)
  implicit none
  include 'mpif.h'
  integer :: rank, request, error, out(5), in(5)
  out = 1
  call MPI_Irecv(in, 5, MPI_INTEGER, MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, request, error)
  call MPI_Send(out, 5, MPI_INTEGER, 1 - rank, 1, MPI_COMM_WORLD, error)
  call MPI_Wait(request, MPI_STATUS_IGNORE, error)
  call MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, out, 2, MPI_INTEGER, MPI_COMM_WORLD, error)
end subroutine

subroutine by_module(rank)
  use mpi
  implicit none
  integer :: rank, request, error, out(5), in(5)
  out = 1
  call MPI_Irecv(in, 5, MPI_INTEGER, MPI_ANY_SOURCE, 2, MPI_COMM_WORLD, request, error)
  call MPI_Send(out, 5, MPI_INTEGER, 1 - rank, 2, MPI_COMM_WORLD, error)
  call MPI_Wait(request, MPI_STATUS_IGNORE, error)
  call MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, out, 2, MPI_INTEGER, MPI_COMM_WORLD, error)
end subroutine

program bindings
  use mpi_f08
  implicit none
  integer :: rank, out(5), in(5)
  type(MPI_Request) :: request
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call by_header(rank)
  call by_module(rank)
  out = 1
  call MPI_Irecv(in, 5, MPI_INTEGER, MPI_ANY_SOURCE, 3, MPI_COMM_WORLD, request)
  call MPI_Send(out, 5, MPI_INTEGER, 1 - rank, 3, MPI_COMM_WORLD)
  call MPI_Wait(request, MPI_STATUS_IGNORE)
  call MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, out, 2, MPI_INTEGER, MPI_COMM_WORLD)
  call MPI_Finalize()
end program
