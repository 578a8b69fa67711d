/*
 * The tracer is this program, executed anew. It may be needed when the recorder has threads, and a
 * mere fork would inherit their locks, such as those of a sanitizer's allocator.
 */
#pragma once

#include "recorder/sources/ptrace/tracer.h"

/* Returns its pid, or -1 with errno set. Maps `is_behind`, which the caller unmaps. */
pid_t tracer_spawn(struct tracer_settings *settings, int request_fd, int message_fd);
/* For main(), if the program was started as TRACER_NAME. */
_Noreturn void tracer_main(void);
