# cython: language_level=3
"""Call a C function, such as MPI_Abort, as the interpreter's very last act.

By then every exit handler has run and every file is closed. The function comes as a pointer, so
this extension links no MPI.
"""

from libc.stdint cimport uintptr_t
from libc.stdio cimport fflush
from posix.unistd cimport usleep

cdef extern from "Python.h":
    int Py_AtExit(void (*)() noexcept nogil)

# Integers and pointers are passed alike, each in a register, and a callee ignores those to spare.
ctypedef int (*any_function)(
    uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t, uintptr_t
) noexcept nogil

cdef any_function function
cdef uintptr_t[6] word
cdef int pause_ms


cdef void call() noexcept nogil:
    cdef int _
    fflush(NULL)
    for _ in range(pause_ms):
        usleep(1000)
    function(word[0], word[1], word[2], word[3], word[4], word[5])


def call_last(uintptr_t address, arguments, int after_ms):
    """Such callbacks run newest first, so this one comes before mpi4py's MPI_Finalize."""
    global function, pause_ms
    function, pause_ms = <any_function> address, after_ms
    for place, argument in enumerate(arguments[:6]):
        word[place] = argument
    if Py_AtExit(call) < 0:
        call()
