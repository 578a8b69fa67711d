/* The source that needs nothing of a program or of perf events: it stops threads with ptrace. */
#pragma once

#include "recorder/sources/source.h"

/*
 * `reason` says why perf events are not used, and what to do about it. NULL if this source cannot
 * give what is asked for.
 */
struct event_source *ptrace_source_new(const struct source_setup *setup, const char *reason,
				       struct error *err);

struct invitation;

/*
 * A source that stands by another, for the processes which that cannot serve. It costs nothing
 * until it is given one. With an invitation it stands by the agent: it follows all that such a
 * process starts, and hands each program that the agent can enter back to that. Without, it stands
 * by perf events: it gives only samples of CPU time, of a process and its forks, until they exec.
 */
struct event_source *ptrace_standby_new(const struct source_setup *setup,
					const struct invitation *invitation, struct error *err);
/*
 * Returns when all threads of the process are traced, as they may be already. `*refusal` is 0 then,
 * and else an errno, for ptrace_explain() of refusal.h. False only if the recording cannot go on.
 * With `is_spawner` it is a thread, of which only the next child is traced.
 */
bool ptrace_adopt(struct event_source *source, pid_t pid, bool is_spawner, int *refusal,
		  struct error *err);
/*
 * As ptrace_adopt(), but perf events go on sampling the process, and its children are not traced.
 * Its stops give no samples: they wait for ptrace_next_stop(). `loose_bytes` are copied of a stack
 * whose end is not known, and a later call can raise that. A stop whose stack is all within
 * `reach`, the size of the kernel's copy, comes without it.
 */
bool ptrace_stand_in(struct event_source *source, pid_t pid, size_t reach, size_t loose_bytes,
		     int *refusal, struct error *err);
/*
 * The earliest of them, to be freed; NULL if it is after that time. `in_kernel` says where the stop
 * found the thread, though there are only the user's frames.
 */
struct capture *ptrace_next_stop(struct event_source *source, uint64_t time);
/* For a command that is about to exec, which nothing else can sample, for that `reason`. */
bool ptrace_demand(struct event_source *source, pid_t pid, const char *reason, struct error *err);
