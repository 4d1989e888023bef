cdef void expect_leftovers(float* leftover, const double* mix) noexcept
