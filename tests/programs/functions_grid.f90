! A module's procedure, called from two OpenMP threads.
module grid
contains
  function row_sum(row) result(total)
    real(8), intent(in) :: row(:)
    real(8) :: total
    total = sum(sqrt(row))
  end function
end module

program relax
  use grid
  real(8) :: cells(50, 40), total
  cells = 4
  total = 0
  !$omp parallel do num_threads(2) reduction(+:total)
  do i = 1, 40
    total = total + row_sum(cells(:, i))
  end do
  print *, total
end program
