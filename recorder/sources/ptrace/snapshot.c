#include "recorder/sources/ptrace/snapshot.h"

#include "agent/signal_frame.h"
#include "recorder/sources/ptrace/go_stacks.h"
#include "recorder/sources/source.h"

#define CHAIN_PAGE 4096
#define LONGEST_LEAST_REST_NS (8 * NS_PER_MS)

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

/* Appends a stack, up to its end if that is known and else 0. Returns how much there was. */
static size_t copy_stack(struct ptrace_sampler *sampler, struct tracee *tracee, uint64_t sp,
			 uint64_t end, struct buffer *to)
{
	size_t size = end ? end - sp :
			    space_stack_size(tracee->space, tracee->tid, sp,
					     tracee->registers.raw.fs_base, &sampler->outbox);
	uint8_t *room;

	size = MIN(size, sampler->settings.stack_bytes);
	room = buffer_room(to, size);
	size = room ? peek(tracee->tid, sp, room, size) : 0;
	to->len += size;
	return size;
}

static struct go_stacks find_go_stacks(const struct tracee *tracee)
{
	struct tracee_space *space = tracee->space;

	if (!space->knows_language)
		space->is_go = go_is_program_of(tracee->tid);
	space->knows_language = true;
	return space->is_go ? go_stacks_find(tracee->tid, &tracee->registers) :
			      (struct go_stacks){};
}

/*
 * For a thread that has moved to a stack of its own making, as rustc's do when theirs runs low:
 * the lowest address in the first that the second knows of. 0 if there is none.
 */
static uint64_t find_way_home(const struct tracee *tracee, const struct unwind_state *user)
{
	struct range own =
		space_own_stack(tracee->space, tracee->tid, tracee->registers.raw.fs_base);
	uint64_t lowest = own.end, word = user->registers.value[user->arch->fp];
	uint64_t at = user->stack_address;

	if (range_holds(own, at))
		return 0;
	own.start = MAX(own.start, own.end - MIN(own.end, DEEPEST_STACK));
	for (bool has_word = true; has_word; at += user->arch->word) {
		if (range_holds(own, word))
			lowest = MIN(lowest, word);
		has_word = unwind_state_read(user, at, &word);
	}
	return lowest == own.end ? 0 : lowest & -(uint64_t)user->arch->word;
}

/* The buffer may have moved. */
static void point_into(const struct buffer *copied, struct unwind_state *user)
{
	user->stack = copied->at;
	user->other.bytes = user->other.size ? copied->at + user->stack_size : NULL;
}

/* `known` is empty unless the program's runtime has told. */
static void copy_other_stack(struct ptrace_sampler *sampler, struct tracee *tracee,
			     struct unwind_state *user, struct range known, struct buffer *copied)
{
	uint64_t sp = signal_frame_find(user->stack, user->stack_size, user->stack_address,
					user->arch->word);

	if (sp)
		known = (struct range){ .start = sp -
						 (user->arch->word == sizeof(sp) ? RED_ZONE : 0) };
	else if (!tracee->space->is_go)
		known.start = find_way_home(tracee, user);
	user->other.address = known.start;
	if (known.start)
		user->other.size = copy_stack(sampler, tracee, known.start, known.end, copied);
	point_into(copied, user);
}

/* Records that are not in the copies are read a page at a time. */
struct record_reader {
	pid_t tid;
	const struct unwind_state *user;
	struct stack_piece page;
	uint8_t bytes[CHAIN_PAGE];
};

static bool read_record_word(struct record_reader *reader, uint64_t address, uint64_t *value)
{
	struct stack_piece *page = &reader->page;
	unsigned word = reader->user->arch->word;

	if (unwind_state_read(reader->user, address, value) ||
	    stack_piece_read(*page, address, word, value))
		return true;
	if (address < CHAIN_PAGE || address % word)
		return false;
	page->address = address - address % CHAIN_PAGE;
	page->size = peek(reader->tid, page->address, reader->bytes, CHAIN_PAGE);
	return stack_piece_read(*page, address, word, value);
}

static bool is_out_of_reach(const struct tracee_space *space, const struct unwind_state *user)
{
	return space->stands_in && (user->stack_size >= space->reach || user->other.size);
}

/*
 * Appends what the kernel gives as a sample's chain, and returns its length. The unwinder has no
 * use for one that stays in the copies, but the recorder must know what perf events would have had.
 */
static size_t copy_chain(struct ptrace_sampler *sampler, const struct tracee *tracee,
			 const struct unwind_state *user, struct buffer *copied)
{
	uint64_t address = user->registers.value[user->arch->pc];
	uint64_t record = user->registers.value[user->arch->fp];
	struct buffer *chain = &sampler->scratch;
	struct record_reader reader;

	reader.tid = tracee->tid;
	reader.user = user;
	reader.page = (struct stack_piece){ .bytes = reader.bytes };
	chain->len = 0;
	buffer_bytes(chain, &address, sizeof(address));
	while (chain->len < MOST_FRAMES_OF_A_MODE * sizeof(address) && !chain->failed &&
	       read_record_word(&reader, record + user->arch->word, &address) &&
	       read_record_word(&reader, record, &record)) {
		buffer_bytes(chain, &address, sizeof(address));
		if (!ranges_find(&tracee->space->code, address))
			break;
	}
	if (!is_out_of_reach(tracee->space, user) &&
	    (!reader.page.size || chain->len <= 2 * sizeof(address)))
		return 0;
	buffer_bytes(copied, chain->at, chain->len);
	return copied->failed ? 0 : chain->len / sizeof(address);
}

/*
 * Were stops that stand in closer after a shallow stack, they would favour what follows one. And at
 * a fixed number of periods they would keep step with more loops than the samples do.
 */
static uint64_t plan_rest(struct tracee *tracee, size_t copied)
{
	uint64_t rest = copied * REST_NS_PER_BYTE, spread;

	if (!tracee->space->stands_in)
		return rest;
	rest = MAX(rest, tracee->least_rest_ns);
	tracee->least_rest_ns = MIN(rest - rest / 64, LONGEST_LEAST_REST_NS);
	spread = MIN(rest, 2 * NS_PER_MS) + 1;
	return rest - spread / 2 + (uint64_t)random() % spread;
}

/* A place of sleep is known again by its own stack alone, so that must be all that it has. */
static void take(struct ptrace_sampler *sampler, struct tracee *tracee, struct unwind_state user,
		 bool is_running, struct kept_capture *snapshot)
{
	struct capture *capture = &snapshot->capture;
	struct buffer *copied = &snapshot->stack;
	struct go_stacks go = {};
	size_t chain_length = 0;

	*capture = (struct capture){ .time = monotonic_ns(),
				     .cpu = tracee->status.cpu,
				     .pid = tracee->pid,
				     .tid = tracee->tid,
				     .has_stack = sampler->settings.stack_bytes };
	user.stack_address = user.registers.value[user.arch->sp];
	snapshot->sp = user.stack_address;
	snapshot->pc = user.registers.value[user.arch->pc];
	copied->len = 0;
	if (capture->has_stack && is_running)
		go = find_go_stacks(tracee);
	if (capture->has_stack)
		user.stack_size =
			copy_stack(sampler, tracee, user.stack_address, go.current.end, copied);
	point_into(copied, &user);
	if (user.stack_size && is_running) {
		copy_other_stack(sampler, tracee, &user, go.other, copied);
		chain_length = copy_chain(sampler, tracee, &user, copied);
		point_into(copied, &user);
	}
	tracee->rests_until = monotonic_ns() + plan_rest(tracee, copied->len);
	if (snapshot->pc &&
	    space_cover(tracee->space, tracee->tid, &user, copied, &sampler->outbox)) {
		capture->ip = snapshot->pc;
		capture->user_chain.len = chain_length;
		capture->user_chain_is_cut = chain_length == MOST_FRAMES_OF_A_MODE;
		if (capture->has_stack)
			capture->user = user;
	}
	snapshot->version = tracee->space->version;
	snapshot->is_taken = true;
}

void snapshot_running(struct ptrace_sampler *sampler, struct tracee *tracee)
{
	struct kept_capture *running = &tracee->running;

	take(sampler, tracee, snapshot_registers(tracee), true, running);
	running->stands_in = tracee->space->stands_in;
	running->capture.will_resume = tracee->registers.raw.eflags & RESUME_FLAG;
	if (!running->stands_in) {
		snapshot_python_frames(tracee, &running->capture, NULL, &running->python_frames);
		return;
	}
	running->capture.in_kernel = registers_are_in_kernel(tracee->tid, &tracee->registers);
	if (!is_out_of_reach(tracee->space, &running->capture.user) &&
	    !running->capture.user_chain.len) {
		running->capture.user = (struct unwind_state){};
		running->stack.len = 0;
	} else {
		sampler->last_deep_at = tracee->rests_until;
	}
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
	       space_cover(tracee->space, tracee->tid, user, &site->stack, &sampler->outbox) &&
	       site->version == tracee->space->version;
}

struct kept_capture *sleep_site_add(struct ptrace_sampler *sampler, struct tracee *tracee,
				    struct unwind_state user)
{
	struct kept_capture *site = &tracee->sleep_sites[tracee->sleep_sites_taken++ % SLEEP_SITES];

	take(sampler, tracee, user, false, site);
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
