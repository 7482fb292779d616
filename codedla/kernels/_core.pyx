# cython: language_level=3, boundscheck=False, wraparound=False
"""Bindings for csrc/. The Python modules beside this one validate and allocate."""

from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer,
)
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t

cdef extern from "kernels.h" nogil:
    enum:
        CDL_OK
        CDL_NO_MEMORY

    ctypedef struct cdl_schedule:
        pass

    ctypedef struct cdl_program:
        pass

    ctypedef struct cdl_peeling:
        pass

    ctypedef struct cdl_field:
        pass

    ctypedef struct cdl_rows:
        void **out
        void **source "in"
        int64_t outputs, inputs, first, last

    ctypedef struct cdl_product:
        void *out
        const float *matrix
        const void *x
        int64_t rows, columns, vectors

    ctypedef struct cdl_real_kernels:
        pass

    ctypedef struct cdl_isa:
        const char *name
        const cdl_real_kernels *f32
        const cdl_real_kernels *f64

    const cdl_isa *cdl_supported_isa(int)
    void cdl_hadamard(const cdl_real_kernels *, void *, const void *, int64_t, int64_t, int64_t,
                      double, int)
    int cdl_combine(const cdl_real_kernels *, const double *, int64_t, cdl_rows, int)
    int cdl_replay(const cdl_real_kernels *, const cdl_schedule *, cdl_rows, int)
    int cdl_run(const cdl_real_kernels *, const cdl_program *, cdl_rows, int)
    void cdl_copy(cdl_rows, int)
    void cdl_dots(const cdl_real_kernels *, const cdl_product *, int)
    void cdl_schedule_free(cdl_schedule *)
    void cdl_program_free(cdl_program *)
    int cdl_polar_plan(cdl_program *, int64_t, const int64_t *, int64_t, const int64_t *, int64_t)
    int cdl_peeling_plan(cdl_schedule *, int64_t, const int64_t *, int64_t, int64_t,
                         const int64_t *, const int64_t *, const double *, const int64_t *, int64_t)
    void cdl_peel_trials(uint64_t *, int64_t, const int64_t *, const int64_t *)
    cdl_peeling *cdl_peeling_new(int64_t, int64_t, int64_t, const int64_t *, const int64_t *)
    int64_t cdl_peeling_learn(cdl_peeling *, int64_t)
    void cdl_peeling_free(cdl_peeling *)
    int cdl_rs_choose(int64_t, int64_t, int64_t *, int64_t, int64_t)
    int cdl_rs_weights(double *, int64_t, const int64_t *, int64_t, const int64_t *, int64_t)
    int64_t cdl_rs_suspect(int64_t, int64_t, const int64_t *, const double *, int64_t, double)
    int cdl_field_init(cdl_field *, uint32_t, uint32_t, int64_t)
    void cdl_field_free(cdl_field *)
    int cdl_finite_recover(const cdl_isa *, const cdl_field *, int64_t, const int64_t *,
                           const int64_t *, cdl_rows, int, int64_t *)
    int cdl_finite_locate(const cdl_isa *, const cdl_field *, int64_t, uint8_t *,
                          const int64_t *, const int64_t *, int64_t)
    int64_t cdl_clique_cover(int, const int64_t *, uint64_t *, int64_t *, int64_t *, uint8_t *)

cdef const cdl_isa *isa = cdl_supported_isa(0)


def supported():
    names = []
    while cdl_supported_isa(len(names)) != NULL:
        names.append(cdl_supported_isa(len(names)).name.decode())
    return names


def selected():
    return isa.name.decode()


def select(name):
    global isa
    isa = cdl_supported_isa(supported().index(name))


cdef int64_t checked(int64_t status) except? -1:
    if status == CDL_NO_MEMORY:
        raise MemoryError("a codedla kernel could not allocate its working memory")
    return status


cdef const cdl_real_kernels *kernels(int real_size) noexcept:
    return isa.f32 if real_size == 4 else isa.f64


cdef class Rows:
    """Pointers to contiguous buffers of `nbytes` each, which stay locked while this lives."""

    cdef Py_buffer *views
    cdef void **pointers
    cdef Py_ssize_t count

    def __cinit__(self, rows, Py_ssize_t expected, Py_ssize_t nbytes, bint writable):
        if len(rows) != expected:
            raise ValueError(f"expected {expected} rows, not {len(rows)}")
        self.views = <Py_buffer *> PyMem_Calloc(expected + 1, sizeof(Py_buffer))
        self.pointers = <void **> PyMem_Calloc(expected + 1, sizeof(void *))
        if self.views == NULL or self.pointers == NULL:
            raise MemoryError
        cdef Py_ssize_t i
        for i in range(expected):
            PyObject_GetBuffer(
                rows[i], self.views + i, PyBUF_C_CONTIGUOUS | (PyBUF_WRITABLE if writable else 0)
            )
            self.count += 1
            self.pointers[i] = self.views[i].buf
            if self.views[i].len != nbytes:
                raise ValueError(f"expected rows of {nbytes} bytes, not {self.views[i].len}")

    def __dealloc__(self):
        cdef Py_ssize_t i
        for i in range(self.count):
            PyBuffer_Release(self.views + i)
        PyMem_Free(self.views)
        PyMem_Free(self.pointers)


cdef cdl_rows whole(Rows target, Rows source, int64_t length) noexcept:
    cdef cdl_rows rows
    rows.out, rows.outputs = target.pointers, target.count
    rows.source, rows.inputs = source.pointers, source.count
    rows.first, rows.last = 0, length
    return rows


def hadamard(out, x, int axis, int real_size, int threads=1, double scale=1):
    """Transform x into out, which is x or apart from it. Both are C-contiguous and not empty."""
    cdef Py_buffer source, target
    cdef const cdl_real_kernels *chosen = kernels(real_size)
    cdef int64_t outer = 1, n, row_bytes
    cdef int i
    PyObject_GetBuffer(out, &target, PyBUF_C_CONTIGUOUS | PyBUF_WRITABLE)
    try:
        PyObject_GetBuffer(x, &source, PyBUF_C_CONTIGUOUS)
        n = source.shape[axis]
        for i in range(axis):
            outer *= source.shape[i]
        row_bytes = source.len // (outer * n)
        with nogil:
            cdl_hadamard(chosen, target.buf, source.buf, outer, n, row_bytes, scale, threads)
        PyBuffer_Release(&source)
    finally:
        PyBuffer_Release(&target)


def combine(out, rows, const double[:, :, ::1] weights, int64_t length, int real_size,
            int threads=1):
    """Each row is cut into as many equal runs as there are matrices of weights."""
    cdef Rows target = Rows(out, weights.shape[1], length * real_size, True)
    cdef Rows source = Rows(rows, weights.shape[2], length * real_size, False)
    cdef cdl_rows both = whole(target, source, length)
    cdef const cdl_real_kernels *chosen = kernels(real_size)
    cdef int status
    with nogil:
        status = cdl_combine(chosen, &weights[0, 0, 0], weights.shape[0], both, threads)
    checked(status)


def dots(out, matrix, x, int real_size, int threads):
    """Set out to ``matrix @ x.T``. The matrix is of float32, and the others' reals have this size."""
    cdef const cdl_real_kernels *chosen = kernels(real_size)
    cdef cdl_product product
    product.rows, product.columns = matrix.shape
    product.vectors = len(x)
    cdef Rows target = Rows([out], 1, product.rows * product.vectors * real_size, True)
    cdef Rows left = Rows([matrix], 1, product.rows * product.columns * sizeof(float), False)
    cdef Rows right = Rows([x], 1, product.vectors * product.columns * real_size, False)
    product.out = target.pointers[0]
    product.matrix = <float *> left.pointers[0]
    product.x = right.pointers[0]
    with nogil:
        cdl_dots(chosen, &product, threads)


def copy(out, rows, int64_t nbytes, int threads):
    cdef Rows target = Rows(out, len(rows), nbytes, True)
    cdef Rows source = Rows(rows, len(rows), nbytes, False)
    cdef cdl_rows both = whole(target, source, nbytes)
    with nogil:
        cdl_copy(both, threads)


cdef class Schedule:
    """Peeling's steps, or else a polar code's program."""

    cdef cdl_schedule steps
    cdef cdl_program program
    cdef int64_t inputs, outputs
    cdef bint polar

    def __dealloc__(self):
        cdl_schedule_free(&self.steps)
        cdl_program_free(&self.program)

    def replay(self, out, rows, int64_t length, int real_size, int threads=1):
        cdef Rows target = Rows(out, self.outputs, length * real_size, True)
        cdef Rows source = Rows(rows, self.inputs, length * real_size, False)
        cdef cdl_rows both = whole(target, source, length)
        cdef const cdl_real_kernels *chosen = kernels(real_size)
        cdef int status
        with nogil:
            if self.polar:
                status = cdl_run(chosen, &self.program, both, threads)
            else:
                status = cdl_replay(chosen, &self.steps, both, threads)
        checked(status)


def polar_plan(const int64_t[::1] input_of, int64_t inputs, const int64_t[::1] output_of,
               int64_t outputs):
    cdef Schedule schedule = Schedule()
    cdef int status
    schedule.inputs, schedule.outputs, schedule.polar = inputs, outputs, True
    with nogil:
        status = cdl_polar_plan(
            &schedule.program, input_of.shape[0], &input_of[0], inputs, &output_of[0], outputs
        )
    return schedule if checked(status) == CDL_OK else None


def peeling_plan(const int64_t[::1] input_of, int64_t inputs, const int64_t[::1] start,
                 const int64_t[::1] member, const double[::1] weight, const int64_t[::1] wanted):
    cdef Schedule schedule = Schedule()
    cdef int status
    schedule.inputs, schedule.outputs = inputs, wanted.shape[0]
    with nogil:
        status = cdl_peeling_plan(
            &schedule.steps, input_of.shape[0], &input_of[0], inputs, start.shape[0] - 1,
            &start[0], &member[0], &weight[0], &wanted[0], wanted.shape[0],
        )
    return schedule if checked(status) == CDL_OK else None


def peel_trials(uint64_t[::1] known, const int64_t[::1] start, const int64_t[::1] member):
    with nogil:
        cdl_peel_trials(&known[0], start.shape[0] - 1, &start[0], &member[0])


cdef class Peeling:
    """Follows which symbols peeling would give. `learn` returns how many wanted ones it lacks."""

    cdef cdl_peeling *state
    cdef int64_t symbols

    def __cinit__(self, int64_t symbols, int64_t wanted, const int64_t[::1] start,
                  const int64_t[::1] member):
        self.symbols = symbols
        self.state = cdl_peeling_new(symbols, wanted, start.shape[0] - 1, &start[0], &member[0])
        if self.state == NULL:
            checked(CDL_NO_MEMORY)

    def __dealloc__(self):
        cdl_peeling_free(self.state)

    def learn(self, int64_t symbol):
        if not 0 <= symbol < self.symbols:
            raise IndexError(symbol)
        return cdl_peeling_learn(self.state, symbol)


def rs_choose(int64_t n, int64_t k, int64_t[::1] known, int64_t keep):
    cdef int status
    with nogil:
        status = cdl_rs_choose(n, k, &known[0], known.shape[0], keep)
    checked(status)


def rs_weights(double[:, ::1] weights, int64_t n, const int64_t[::1] known,
               const int64_t[::1] wanted):
    cdef int status
    with nogil:
        status = cdl_rs_weights(
            &weights[0, 0], n, &known[0], known.shape[0], &wanted[0], wanted.shape[0]
        )
    checked(status)


def rs_suspect(int64_t n, int64_t k, const int64_t[::1] known, const double[::1] values,
               double noise):
    cdef int64_t place
    with nogil:
        place = cdl_rs_suspect(n, k, &known[0], &values[0], known.shape[0], noise)
    return checked(place)


def clique_cover(const int64_t[::1] start, uint64_t[::1] cached, int64_t[::1] rows,
                 int64_t[::1] order, uint8_t[::1] sizes):
    cdef int64_t count
    with nogil:
        count = cdl_clique_cover(
            start.shape[0] - 1, &start[0], &cached[0], &rows[0], &order[0], &sizes[0]
        )
    return count


cdef class Field:
    cdef cdl_field field

    def __cinit__(self, uint32_t prime, uint32_t root, int64_t size):
        checked(cdl_field_init(&self.field, prime, root, size))

    def __dealloc__(self):
        cdl_field_free(&self.field)

    def recover(self, int64_t k, out, const int64_t[::1] wanted, rows, const int64_t[::1] known,
                int64_t length, int threads=1):
        cdef Rows target = Rows(out, wanted.shape[0], 8 * length, True)
        cdef Rows source = Rows(rows, known.shape[0], 8 * length, False)
        cdef cdl_rows both = whole(target, source, length)
        cdef int64_t conflict
        cdef int status
        with nogil:
            status = cdl_finite_recover(
                isa, &self.field, k, &wanted[0], &known[0], both, threads, &conflict
            )
        checked(status)
        return conflict

    def locate(self, int64_t k, uint8_t[::1] wrong, const int64_t[::1] values,
               const int64_t[::1] known):
        cdef int status
        with nogil:
            status = cdl_finite_locate(
                isa, &self.field, k, &wrong[0], &values[0], &known[0], known.shape[0]
            )
        return checked(status) == CDL_OK
