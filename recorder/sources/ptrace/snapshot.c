#include "recorder/sources/ptrace/snapshot.h"

/* After the copy of a deep stack a thread is left alone, for this long for each byte. */
#define REST_NS_PER_BYTE 8

struct unwind_state snapshot_registers(const struct tracee *tracee)
{
	struct unwind_state user = {};

	registers_to_state(&tracee->registers, &user);
	return user;
}

void snapshot_python_frames(const struct tracee *tracee, const struct capture *capture,
			    const struct raw_syscall *wait, struct buffer *frames)
{
	frames->len = 0;
	if (capture->user.arch && tracee->registers.word == sizeof(uint64_t))
		remote_python_copy(tracee->space->python, capture, tracee->registers.raw.fs_base,
				   wait ? wait->args[0] : 0, frames);
}

void snapshot_take(struct ptrace_sampler *sampler, struct tracee *tracee, struct unwind_state user,
		   struct kept_capture *snapshot)
{
	struct capture *capture = &snapshot->capture;
	size_t size = sampler->settings.stack_bytes;

	*capture = (struct capture){
		.cpu = tracee->status.cpu, .pid = tracee->pid, .tid = tracee->tid, .has_stack = size
	};
	user.stack_address = user.registers.value[user.arch->sp];
	snapshot->sp = user.stack_address;
	snapshot->pc = user.registers.value[user.arch->pc];
	snapshot->stack.len = 0;
	if (size) {
		size_t there = space_stack_size(tracee->space, tracee->tid, user.stack_address,
						&sampler->outbox);

		size = MIN(size, there);
		if (buffer_room(&snapshot->stack, size))
			snapshot->stack.len =
				peek(tracee->tid, user.stack_address, snapshot->stack.at, size);
	}
	user.stack = snapshot->stack.at;
	user.stack_size = snapshot->stack.len;
	tracee->rests_until = monotonic_ns() + user.stack_size * REST_NS_PER_BYTE;
	if (snapshot->pc && space_cover(tracee->space, tracee->tid, &user, &sampler->outbox)) {
		capture->ip = snapshot->pc;
		if (capture->has_stack)
			capture->user = user;
	}
	snapshot->version = tracee->space->version;
	snapshot->is_taken = true;
}

static bool is_at(struct ptrace_sampler *sampler, struct tracee *tracee,
		  const struct kept_capture *site, uint64_t sp, uint64_t pc)
{
	const struct unwind_state *user = &site->capture.user;
	size_t size = site->stack.len;
	uint8_t *copy;

	if (!site->is_taken || site->sp != sp || site->pc != pc)
		return false;
	if (!user->arch)
		return site->version == tracee->space->version;
	sampler->scratch.len = 0;
	copy = buffer_room(&sampler->scratch, size);
	return copy && peek(tracee->tid, sp, copy, size) == size &&
	       space_has_same_calls(tracee->space, user, copy) &&
	       space_cover(tracee->space, tracee->tid, user, &sampler->outbox) &&
	       site->version == tracee->space->version;
}

struct kept_capture *sleep_site_add(struct ptrace_sampler *sampler, struct tracee *tracee,
				    struct unwind_state user)
{
	struct kept_capture *site = &tracee->sleep_sites[tracee->sleep_sites_taken++ % SLEEP_SITES];

	snapshot_take(sampler, tracee, user, site);
	return site;
}

struct kept_capture *sleep_site_find(struct ptrace_sampler *sampler, struct tracee *tracee,
				     const struct sleep_place *place)
{
	for (size_t i = 0; i < SLEEP_SITES; i++)
		if (is_at(sampler, tracee, &tracee->sleep_sites[i], place->sp, place->pc))
			return &tracee->sleep_sites[i];
	return NULL;
}

/* The unwinder can nearly always work out the other registers that it needs. */
struct unwind_state sleep_site_registers(const struct tracee *tracee,
					 const struct sleep_place *place)
{
	struct unwind_state user = snapshot_registers(tracee);

	if (!repair_knows_place(&tracee->repair))
		user.registers = (struct registers){};
	unwind_state_set(&user, user.arch->sp, place->sp);
	unwind_state_set(&user, user.arch->pc, place->pc);
	return user;
}
