/* Copies Python frames from outside, of a thread that is stopped or blocked. */
#pragma once

#include "base/buffer.h"
#include "recorder/core/capture.h"

struct remote_python;

/* For one program: it must be freed at an exec. NULL when out of memory. */
struct remote_python *remote_python_new(uint32_t pid);
void remote_python_free(struct remote_python *remote);
/* The thread has ended. */
void remote_python_forget(struct remote_python *remote, uint32_t tid);
/* Whether the program holds a CPython. It looks again only after remote_python_doubt(). */
bool remote_python_is_there(struct remote_python *remote, uint32_t tid);
/* Its mappings have changed. */
void remote_python_doubt(struct remote_python *remote);
/*
 * Replaces `copy` by the capture's `runtime_frames`: none, if the thread runs no Python code. The
 * capture gives the thread and its registers. `pthread` is the thread pointer, or 0 if unknown.
 * `first_argument` is that of the system call in which it is blocked, or 0. If that is a futex of
 * the GIL, the copy says so.
 */
void remote_python_copy(struct remote_python *remote, const struct capture *capture,
			uint64_t pthread, uint64_t first_argument, struct buffer *copy);
