/* Holds the table for a Python from 3.9 to 3.12 against its headers, if they are on the path. */
#include <stdio.h>

#include "agent/python/layout.h"

#if __has_include(<Python.h>)
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#define SAME(ours, theirs)                                                                         \
	(layout->ours == (theirs) || printf("%s is %zu\n", #ours, (size_t)(theirs)))
#define AT(ours, type, field) SAME(ours, offsetof(type, field))

static void check_frames(const struct python_layout *layout)
{
#if PY_MINOR_VERSION < 11
	AT(interpreter.threads, PyInterpreterState, tstate_head);
	AT(thread.frame, PyThreadState, frame);
	AT(frame.previous, PyFrameObject, f_back);
	AT(frame.code, PyFrameObject, f_code);
	AT(frame.instruction, PyFrameObject, f_lasti);
	AT(frame.generator, PyFrameObject, f_gen);
	AT(code.name, PyCodeObject, co_name);
	SAME(code.size, sizeof(PyCodeObject));
#else
	AT(interpreter.threads, PyInterpreterState, threads.head);
	AT(thread.tid, PyThreadState, native_thread_id);
	AT(thread.frame, PyThreadState, cframe);
	AT(thread.chunk, PyThreadState, datastack_chunk);
	AT(thread.chunk + 8, PyThreadState, datastack_top);
	AT(thread.chunk + 16, PyThreadState, datastack_limit);
	AT(cframe.frame, _PyCFrame, current_frame);
	AT(cframe.previous, _PyCFrame, previous);
	AT(frame.previous, _PyInterpreterFrame, previous);
	AT(frame.code, _PyInterpreterFrame, f_code);
	AT(frame.instruction, _PyInterpreterFrame, prev_instr);
	AT(frame.owner, _PyInterpreterFrame, owner);
	AT(code.name, PyCodeObject, co_qualname);
	AT(code.bytecode, PyCodeObject, co_code_adaptive);
#endif
#if PY_MINOR_VERSION == 10
	AT(frame.top, PyFrameObject, f_stackdepth);
#elif PY_MINOR_VERSION == 11
	AT(frame.is_entry, _PyInterpreterFrame, is_entry);
#endif
}

int main(void)
{
	const struct python_layout *layout = python_fixed_layout(PY_MINOR_VERSION);

	AT(runtime.interpreters, _PyRuntimeState, interpreters.head);
	AT(interpreter.next, PyInterpreterState, next);
	AT(thread.next, PyThreadState, next);
	AT(thread.interpreter, PyThreadState, interp);
	AT(thread.pthread, PyThreadState, thread_id);
	AT(code.file, PyCodeObject, co_filename);
	AT(code.first_line, PyCodeObject, co_firstlineno);
	AT(text.state, PyASCIIObject, state);
	SAME(text.ascii, sizeof(PyASCIIObject));
	SAME(text.compact, sizeof(PyCompactUnicodeObject));
	SAME(gil_size, sizeof(struct _gil_runtime_state));
#if PY_MINOR_VERSION < 12
	AT(runtime.gil, _PyRuntimeState, ceval.gil);
#else
	AT(interpreter.gil, PyInterpreterState, ceval.gil);
#endif
#if PY_MINOR_VERSION < 10
	AT(code.lines, PyCodeObject, co_lnotab);
	AT(frame.top, PyFrameObject, f_stacktop);
#else
	AT(code.lines, PyCodeObject, co_linetable);
#endif
	check_frames(layout);
	return 0;
}
#endif
