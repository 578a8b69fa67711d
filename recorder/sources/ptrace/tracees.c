#include "recorder/sources/ptrace/tracees.h"

#include <sys/ptrace.h>
#include <sys/wait.h>

static void announce_sampler(struct tracees *tracees, const struct tracee_space *space, pid_t tid,
			     enum sampler sampler)
{
	struct change change = {
		.kind = CHANGE_SAMPLER, .pid = space->pid, .tid = tid, .sampler = sampler
	};

	if (tracees->sampler->settings.is_beside_perf && !space->stands_in)
		outbox_put_change(&tracees->sampler->outbox, change);
}

static void forget_process(struct tracees *tracees, pid_t pid)
{
	map_remove(&tracees->spaces, pid, 0);
	if (tracees->sampler->calls)
		call_reader_forget(tracees->sampler->calls, pid);
}

static void leave_space(struct tracees *tracees, struct tracee *tracee)
{
	struct tracee_space *space = tracee->space;

	if (space && space->users == 1 &&
	    map_get_pointer(&tracees->spaces, tracee->pid, 0) == space)
		forget_process(tracees, tracee->pid);
	space_release(space);
	tracee->space = NULL;
}

static bool enter_new_space(struct tracees *tracees, struct tracee *tracee)
{
	bool is_partial = tracee->space ? tracee->space->is_partial :
					  target_is_part_of(tracees->target, tracee->pid);

	leave_space(tracees, tracee);
	forget_process(tracees, tracee->pid);
	tracee->space = space_new(tracee->pid, !tracees->sampler->settings.is_beside_perf);
	if (!tracee->space)
		return false;
	tracee->space->is_partial = is_partial;
	return map_put_pointer(&tracees->spaces, tracee->pid, 0, tracee->space);
}

struct tracee *tracees_add(struct tracees *tracees, pid_t tid, enum tracee_origin origin)
{
	const struct tracee_space *parents;
	struct tracee *tracee = tracee_new(tid);

	if (!tracee)
		return NULL;
	tracee->space = map_get_pointer(&tracees->spaces, tracee->pid, 0);
	if (tracee->space)
		tracee->space->users++;
	if ((!tracee->space && !enter_new_space(tracees, tracee)) ||
	    !map_put_pointer(&tracees->threads, tid, 0, tracee)) {
		tracees_remove(tracees, tracee);
		return NULL;
	}
	tracee->is_chosen = !tracee->space->is_partial || indices_have(&tracees->target->tids, tid);
	tracees->chosen += tracee->is_chosen;
	tracee->has_program = origin != ORIGIN_COMMAND;
	sampler_enrol(tracee, origin == ORIGIN_BORN);
	if (origin == ORIGIN_BORN)
		sampler_announce(tracees->sampler, tracee, CHANGE_FORK, tracee->parent);
	if (origin == ORIGIN_ADOPTED || origin == ORIGIN_DEEP) {
		tracee_assume_word(tracee);
		sampler_read_status(tracees->sampler, tracee);
	}
	if (tracee->space->users > 1)
		return tracee;
	parents =
		origin == ORIGIN_BORN ? map_get_pointer(&tracees->spaces, tracee->parent, 0) : NULL;
	tracee->space->stands_in = origin == ORIGIN_DEEP || (parents && parents->stands_in);
	if (origin == ORIGIN_DEEP)
		tracees->sampler->last_deep_at = monotonic_ns();
	announce_sampler(tracees, tracee->space, tid, SAMPLER_PTRACE);
	return tracee;
}

void tracees_readopt(struct tracees *tracees, pid_t pid, enum tracee_origin origin,
		     size_t loose_bytes, size_t reach)
{
	struct tracee_space *space = map_get_pointer(&tracees->spaces, pid, 0);

	space->loose_bytes = MAX(space->loose_bytes, loose_bytes);
	space->reach = reach;
	if (!space->stands_in || origin == ORIGIN_DEEP)
		return;
	space->stands_in = false;
	announce_sampler(tracees, space, pid, SAMPLER_PTRACE);
}

void tracees_remove(struct tracees *tracees, struct tracee *tracee)
{
	map_remove(&tracees->threads, tracee->tid, 0);
	tracees->chosen -= tracee->is_chosen;
	if (tracee->space)
		remote_python_forget(tracee->space->python, tracee->tid);
	leave_space(tracees, tracee);
	tracee_free(tracee);
}

void tracees_disown(struct tracees *tracees, pid_t pid)
{
	map_each (entry, &tracees->threads) {
		struct tracee *tracee = entry->value.pointer;

		if (tracee->pid != pid || !tracee->is_chosen)
			continue;
		announce_sampler(tracees, tracee->space, tracee->tid, SAMPLER_UNTOLD);
		tracee->space->is_partial = true;
		tracee->is_chosen = false;
		tracees->chosen--;
	}
}

void tracees_take_death(struct tracees *tracees, struct tracee *tracee)
{
	if (tracee->has_program) {
		sampler_settle(tracees->sampler, tracee);
		sampler_announce(tracees->sampler, tracee, CHANGE_EXIT, tracee->parent);
	}
	tracees_remove(tracees, tracee);
}

struct tracee *tracees_take_exec(struct tracees *tracees, pid_t pid)
{
	struct tracee *leader = tracees_find(tracees, pid), *tracee;
	unsigned long former = pid;
	siginfo_t info;

	/* Until the stop has been waited for, the new id is not accepted. */
	waitid(P_PID, pid, &info, WSTOPPED | WNOHANG | __WALL);
	ptrace(PTRACE_GETEVENTMSG, pid, 0, &former);
	tracee = tracees_find(tracees, (pid_t)former) ?: leader;
	if (!tracee && !(tracee = tracees_add(tracees, pid, ORIGIN_ADOPTED)))
		return NULL;
	if (tracee->has_program)
		sampler_settle(tracees->sampler, tracee);
	else
		sampler_enrol(tracee, false);
	if (tracee->tid != pid) {
		sampler_announce(tracees->sampler, tracee, CHANGE_EXIT, pid);
		if (leader) {
			tracee->parent = leader->parent;
			tracees_remove(tracees, leader);
		}
		map_remove(&tracees->threads, tracee->tid, 0);
		tracee_become_leader(tracee);
		if (!map_put_pointer(&tracees->threads, pid, 0, tracee))
			return NULL;
	}
	if (!enter_new_space(tracees, tracee))
		return NULL;
	tracee->has_program = true;
	tracee->was_asleep = false;
	tracee_read_status(tracee);
	memcpy(tracee->announced_comm, tracee->status.comm, COMM_SIZE);
	sampler_announce(tracees->sampler, tracee, CHANGE_EXEC, pid);
	return tracee;
}

void tracees_settle(struct tracees *tracees)
{
	map_each (entry, &tracees->threads) {
		struct tracee *tracee = entry->value.pointer;

		sampler_settle(tracees->sampler, tracee);
		if (!tracee->is_exiting && map_get(&tracees->spaces, tracee->pid, 0)) {
			announce_sampler(tracees, tracee->space, tracee->tid, SAMPLER_UNTOLD);
			map_remove(&tracees->spaces, tracee->pid, 0);
		}
	}
}
