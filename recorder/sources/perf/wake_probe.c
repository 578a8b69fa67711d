#include "recorder/sources/perf/wake_probe.h"

#include <errno.h>

#include "base/io.h"
#include "probe/assembler.h"
#include "recorder/sources/ptrace/thread.h"

/* Each stack puts the recording this much further in debt. The spacing is the debt less a burst. */
#define STACK_COST_NS (NS_PER_MS / 4)
#define BURST_NS (125 * NS_PER_MS)
#define MOST_SPACING_NS (250 * NS_PER_MS)

#define RING_SIZE (16 * MIB)
#define MOST_THREADS 16384
#define PLACE_BITS 4
#define KERNEL_FRAMES 48
#define COPIED_PAGE 4096
#define COPIED_PAGES 5
/* The part of the registers that the kernel saves, as ptrace has them. */
#define SAVED_REGISTERS offsetof(struct x86_64_registers, fs_base)

/* How a wait began. */
struct wait_start {
	uint64_t time;
	uint32_t tid, pid;
	uint64_t gap, spacing;
};

/* By the address of the kernel's task. */
struct probed_thread {
	struct wait_start start;
	uint64_t
		told_from; /* the length, plus 1, from which the wait's end is told; 0 once it is */
	uint64_t registers; /* an address in the kernel */
	uint64_t left_at[1 << PLACE_BITS];
};

struct wake_entry {
	uint64_t time;
	struct wait_start start;
	struct x86_64_registers registers;
	int64_t chain_size;
	uint64_t chain[KERNEL_FRAMES];
	/* The rest is only there if the waker is being recorded. */
	uint32_t tid, pid;
	char comm[COMM_SIZE];
	struct x86_64_registers waker_registers;
	uint64_t pages;
	uint8_t stack[COPIED_PAGES * COPIED_PAGE];
};

struct wake_probe {
	struct libbpf libbpf;
	pid_t command;
	int threads, debt, ring, filter, waking, forking;
	struct ring_buffer *reader;
	bool has_entry;
	struct wake_entry entry;
};

#define CONTEXT BPF_REG_6
#define THREAD BPF_REG_7
#define NOW BPF_REG_8
#define ENTRY BPF_REG_9
#define OF_THREAD(member) PLACE(THREAD, offsetof(struct probed_thread, member))
#define OF_ENTRY(member) PLACE(ENTRY, offsetof(struct wake_entry, member))
#define KEY PLACE(FRAME, -8)
#define IDS PLACE(FRAME, -16)
#define NEW_THREAD PLACE(FRAME, IDS.offset - (int)sizeof(struct probed_thread))

/* Calls a helper with the map of threads and the key. */
static void call_with_key(struct bpf_code *code, const struct wake_probe *probe,
			  enum bpf_func_id helper)
{
	code_load_wide(code, BPF_REG_1, BPF_PSEUDO_MAP_FD, probe->threads);
	code_point(code, BPF_REG_2, KEY);
	code_call(code, helper);
}

static void find_current(struct bpf_code *code, const struct wake_probe *probe)
{
	code_call(code, BPF_FUNC_get_current_task);
	code_store(code, KEY, BPF_REG_0);
	call_with_key(code, probe, BPF_FUNC_map_lookup_elem);
}

static void add_thread(struct bpf_code *code, const struct wake_probe *probe)
{
	for (int at = NEW_THREAD.offset; at < IDS.offset; at += (int)sizeof(uint64_t))
		code_store_number(code, PLACE(FRAME, at), 0);
	code_point(code, BPF_REG_3, NEW_THREAD);
	code_with_number(code, BPF_MOV, BPF_REG_4, BPF_ANY);
	call_with_key(code, probe, BPF_FUNC_map_update_elem);
}

static void return_if(struct bpf_code *code, uint8_t opposite_test, uint8_t value, int32_t result)
{
	size_t goes_on = code_jump_if(code, opposite_test, value, 0);

	code_return(code, result);
	code_land(code, goes_on);
}

/* The command may fork, or wake, before it has ever left its CPU. */
static size_t jump_if_not_recorded(struct bpf_code *code, const struct wake_probe *probe)
{
	size_t is_known, is_other;

	find_current(code, probe);
	is_known = code_jump_if(code, BPF_JNE, BPF_REG_0, 0);
	code_store_ids(code, IDS);
	code_load(code, BPF_REG_0, IDS);
	code_with_number(code, BPF_RSH, BPF_REG_0, 32);
	is_other = code_jump_if(code, BPF_JNE, BPF_REG_0, probe->command ?: -1);
	code_land(code, is_known);
	return is_other;
}

static void find_user_registers(struct bpf_code *code)
{
	code_call(code, BPF_FUNC_get_current_task_btf);
	code_with_register(code, BPF_MOV, BPF_REG_1, BPF_REG_0);
	code_call(code, BPF_FUNC_task_pt_regs);
}

/* With BPF_JGE it is the least that the register is to be, and with BPF_JLE the most. */
static void bound(struct bpf_code *code, uint8_t test, uint8_t value, uint64_t limit)
{
	size_t is_within = code_jump_if(code, test, value, (int32_t)limit);

	code_with_number(code, BPF_MOV, value, (int32_t)limit);
	code_land(code, is_within);
}

/* A place is told from others by a hash of the stack pointer and the address. */
static void note_gap(struct bpf_code *code)
{
	find_user_registers(code);
	code_store(code, OF_THREAD(registers), BPF_REG_0);
	code_load(code, BPF_REG_1, PLACE(BPF_REG_0, offsetof(struct x86_64_registers, rsp)));
	code_load(code, BPF_REG_2, PLACE(BPF_REG_0, offsetof(struct x86_64_registers, rip)));
	code_with_register(code, BPF_XOR, BPF_REG_1, BPF_REG_2);
	code_load_wide(code, BPF_REG_2, 0, 0x9e3779b97f4a7c15);
	code_with_register(code, BPF_MUL, BPF_REG_1, BPF_REG_2);
	code_with_number(code, BPF_RSH, BPF_REG_1, 64 - PLACE_BITS);
	code_with_number(code, BPF_LSH, BPF_REG_1, 3);
	code_point(code, BPF_REG_2, OF_THREAD(left_at));
	code_with_register(code, BPF_ADD, BPF_REG_2, BPF_REG_1);
	code_load(code, BPF_REG_3, PLACE(BPF_REG_2, 0));
	code_store(code, PLACE(BPF_REG_2, 0), NOW);
	code_with_register(code, BPF_MOV, BPF_REG_1, NOW);
	code_with_register(code, BPF_SUB, BPF_REG_1, BPF_REG_3);
	code_store(code, OF_THREAD(start.gap), BPF_REG_1);
}

/* The map has the time at which the debt will be paid. CPUs may race for it, and do no harm. */
static void choose(struct bpf_code *code, const struct wake_probe *probe)
{
	const uint8_t paid_at = BPF_REG_6, debt = BPF_REG_9, spacing = BPF_REG_1;
	size_t is_chosen;

	code_call(code, BPF_FUNC_get_prandom_u32);
	code_load_wide(code, paid_at, BPF_PSEUDO_MAP_VALUE, probe->debt);
	code_load(code, debt, PLACE(paid_at, 0));
	code_with_register(code, BPF_SUB, debt, NOW);
	bound(code, BPF_JSGE, debt, 0);
	bound(code, BPF_JLE, debt, BURST_NS + MOST_SPACING_NS);
	code_point(code, spacing, PLACE(debt, -(int)BURST_NS));
	bound(code, BPF_JSGE, spacing, 1);
	code_store(code, OF_THREAD(start.spacing), spacing);
	code_with_register(code, BPF_MOD, BPF_REG_0, spacing);
	code_load(code, BPF_REG_2, OF_THREAD(start.gap));
	is_chosen = code_jump_if_register(code, BPF_JLT, BPF_REG_0, BPF_REG_2);
	bound(code, BPF_JGE, spacing, LONG_WAIT_NS);
	code_store(code, OF_THREAD(told_from), spacing);
	code_return(code, 0);

	code_land(code, is_chosen);
	code_store_number(code, OF_THREAD(told_from), 1);
	code_with_register(code, BPF_ADD, debt, NOW);
	code_with_number(code, BPF_ADD, debt, STACK_COST_NS);
	code_store(code, PLACE(paid_at, 0), debt);
	code_return(code, 1);
}

/* It runs for our own events only, and gives 1 to have the sample taken. */
static void write_filter(struct bpf_code *code, const struct wake_probe *probe)
{
	size_t is_known;

	find_current(code, probe);
	is_known = code_jump_if(code, BPF_JNE, BPF_REG_0, 0);
	add_thread(code, probe);
	call_with_key(code, probe, BPF_FUNC_map_lookup_elem);
	return_if(code, BPF_JNE, BPF_REG_0, 1);
	code_land(code, is_known);
	code_with_register(code, BPF_MOV, THREAD, BPF_REG_0);
	code_call(code, BPF_FUNC_ktime_get_ns);
	code_with_register(code, BPF_MOV, NOW, BPF_REG_0);
	code_store(code, OF_THREAD(start.time), NOW);
	code_store_ids(code, OF_THREAD(start.tid));
	note_gap(code);
	choose(code, probe);
}

/* From the address in r3. */
static void copy_in(struct bpf_code *code, enum bpf_func_id helper, struct bpf_place to,
		    size_t size)
{
	code_point(code, BPF_REG_1, to);
	code_with_number(code, BPF_MOV, BPF_REG_2, (int32_t)size);
	code_call(code, helper);
}

static void begin_entry(struct bpf_code *code, const struct wake_probe *probe, size_t size)
{
	code_reserve(code, probe->ring, size);
	return_if(code, BPF_JNE, BPF_REG_0, 0);
	code_with_register(code, BPF_MOV, ENTRY, BPF_REG_0);
	code_store(code, OF_ENTRY(time), NOW);
	code_point(code, BPF_REG_3, OF_THREAD(start));
	copy_in(code, BPF_FUNC_probe_read_kernel, OF_ENTRY(start), sizeof(struct wait_start));
	code_load(code, BPF_REG_3, OF_THREAD(registers));
	copy_in(code, BPF_FUNC_probe_read_kernel, OF_ENTRY(registers), SAVED_REGISTERS);
	code_with_register(code, BPF_MOV, BPF_REG_1, CONTEXT);
	code_point(code, BPF_REG_2, OF_ENTRY(chain));
	code_with_number(code, BPF_MOV, BPF_REG_3, KERNEL_FRAMES * sizeof(uint64_t));
	code_with_number(code, BPF_MOV, BPF_REG_4, 0);
	code_call(code, BPF_FUNC_get_stack);
	code_store(code, OF_ENTRY(chain_size), BPF_REG_0);
}

/* The stack is copied a page at a time, as it may end anywhere. */
static void copy_waker(struct bpf_code *code)
{
	size_t ends[COPIED_PAGES];

	code_store_ids(code, OF_ENTRY(tid));
	copy_in(code, BPF_FUNC_get_current_comm, OF_ENTRY(comm), COMM_SIZE);
	find_user_registers(code);
	code_with_register(code, BPF_MOV, BPF_REG_3, BPF_REG_0);
	copy_in(code, BPF_FUNC_probe_read_kernel, OF_ENTRY(waker_registers), SAVED_REGISTERS);
	code_store_number(code, OF_ENTRY(pages), 0);
	for (int page = 0; page < COPIED_PAGES; page++) {
		code_load(code, BPF_REG_3, OF_ENTRY(waker_registers.rsp));
		code_with_number(code, BPF_AND, BPF_REG_3, -COPIED_PAGE);
		code_with_number(code, BPF_ADD, BPF_REG_3, page * COPIED_PAGE);
		copy_in(code, BPF_FUNC_probe_read_user,
			PLACE(ENTRY, OF_ENTRY(stack).offset + page * COPIED_PAGE), COPIED_PAGE);
		ends[page] = code_jump_if(code, BPF_JNE, BPF_REG_0, 0);
		code_store_number(code, OF_ENTRY(pages), page + 1);
	}
	for (int page = 0; page < COPIED_PAGES; page++)
		code_land(code, ends[page]);
}

/* The tracepoint's argument is the task that is being woken. */
static void write_waking(struct bpf_code *code, const struct wake_probe *probe)
{
	size_t is_long, is_other;

	code_with_register(code, BPF_MOV, CONTEXT, BPF_REG_1);
	code_load(code, BPF_REG_0, PLACE(CONTEXT, 0));
	code_store(code, KEY, BPF_REG_0);
	call_with_key(code, probe, BPF_FUNC_map_lookup_elem);
	return_if(code, BPF_JNE, BPF_REG_0, 0);
	code_with_register(code, BPF_MOV, THREAD, BPF_REG_0);
	code_load(code, ENTRY, OF_THREAD(told_from));
	return_if(code, BPF_JNE, ENTRY, 0);
	code_store_number(code, OF_THREAD(told_from), 0);
	code_call(code, BPF_FUNC_ktime_get_ns);
	code_with_register(code, BPF_MOV, NOW, BPF_REG_0);
	code_load(code, BPF_REG_1, OF_THREAD(start.time));
	code_with_register(code, BPF_SUB, BPF_REG_0, BPF_REG_1);
	code_with_number(code, BPF_ADD, BPF_REG_0, 1);
	is_long = code_jump_if_register(code, BPF_JGE, BPF_REG_0, ENTRY);
	code_return(code, 0);

	code_land(code, is_long);
	is_other = jump_if_not_recorded(code, probe);
	begin_entry(code, probe, sizeof(struct wake_entry));
	copy_waker(code);
	code_submit(code, ENTRY);
	code_return(code, 0);

	code_land(code, is_other);
	begin_entry(code, probe, offsetof(struct wake_entry, tid));
	code_submit(code, ENTRY);
	code_return(code, 0);
}

/* Its second argument is the child, which may have the address of a task that has ended. */
static void write_forking(struct bpf_code *code, const struct wake_probe *probe)
{
	size_t is_other;

	code_load(code, THREAD, PLACE(BPF_REG_1, sizeof(uint64_t)));
	is_other = jump_if_not_recorded(code, probe);
	code_store(code, KEY, THREAD);
	add_thread(code, probe);
	code_return(code, 0);

	code_land(code, is_other);
	code_store(code, KEY, THREAD);
	call_with_key(code, probe, BPF_FUNC_map_delete_elem);
	code_return(code, 0);
}

typedef void program_writer(struct bpf_code *code, const struct wake_probe *probe);

static int load(const struct wake_probe *probe, enum bpf_prog_type type, program_writer *write)
{
	struct bpf_code code = {};

	write(&code, probe);
	return bpf_load_code(&probe->libbpf, type, &code);
}

static int attach(const struct wake_probe *probe, const char *tracepoint, program_writer *write)
{
	AUTO_CLOSE int program = load(probe, BPF_PROG_TYPE_RAW_TRACEPOINT, write);

	return program < 0 ? -1 : probe->libbpf.bpf_raw_tracepoint_open(tracepoint, program);
}

/* An error makes libbpf stop after this entry. */
static int keep_entry(void *context, void *data, size_t size)
{
	struct wake_probe *probe = context;
	const struct wake_entry *entry = data;

	if (size == sizeof(*entry))
		size -= (COPIED_PAGES - entry->pages) * COPIED_PAGE;
	probe->entry.tid = 0;
	memcpy(&probe->entry, data, size);
	probe->has_entry = true;
	return -EAGAIN;
}

static bool start(struct wake_probe *probe, struct error *err)
{
	const struct libbpf *libbpf = &probe->libbpf;

	if (!REGISTERS_ARE_SUPPORTED)
		return fail(err, "it needs x86-64");
	if (!libbpf_load(&probe->libbpf, err))
		return false;
	return ((probe->debt = bpf_make_map(libbpf, BPF_MAP_TYPE_ARRAY, sizeof(uint32_t),
					    sizeof(uint64_t), 1)) >= 0 &&
		(probe->threads = bpf_make_map(libbpf, BPF_MAP_TYPE_LRU_HASH, sizeof(uint64_t),
					       sizeof(struct probed_thread), MOST_THREADS)) >= 0 &&
		(probe->ring = bpf_make_map(libbpf, BPF_MAP_TYPE_RINGBUF, 0, 0, RING_SIZE)) >= 0 &&
		(probe->reader = libbpf->ring_buffer__new(probe->ring, keep_entry, probe, NULL)) &&
		(probe->filter = load(probe, BPF_PROG_TYPE_PERF_EVENT, write_filter)) >= 0 &&
		(probe->forking = attach(probe, "sched_process_fork", write_forking)) >= 0 &&
		(probe->waking = attach(probe, "sched_waking", write_waking)) >= 0) ||
	       fail_errno(err, "it needs BPF and BTF, of Linux 5.15 or later");
}

struct wake_probe *wake_probe_new(pid_t command, struct error *err)
{
	struct wake_probe *probe = calloc(1, sizeof(*probe));

	if (!probe) {
		error_set_memory(err);
		return NULL;
	}
	probe->command = command;
	probe->threads = probe->debt = probe->ring = -1;
	probe->filter = probe->waking = probe->forking = -1;
	if (start(probe, err))
		return probe;
	wake_probe_free(probe);
	return NULL;
}

void wake_probe_free(struct wake_probe *probe)
{
	if (!probe)
		return;
	close_fd(&probe->waking);
	close_fd(&probe->forking);
	close_fd(&probe->filter);
	if (probe->reader)
		probe->libbpf.ring_buffer__free(probe->reader);
	close_fd(&probe->ring);
	close_fd(&probe->threads);
	close_fd(&probe->debt);
	free(probe);
}

int wake_probe_filter(const struct wake_probe *probe)
{
	return probe->filter;
}

static struct thread_registers saved_registers(const struct x86_64_registers *raw)
{
	return (struct thread_registers){ .raw = *raw, .word = raw->cs == 0x23 ? 4 : 8 };
}

static struct blocked_call call_of(const struct wake_entry *entry)
{
	struct thread_registers registers = saved_registers(&entry->registers);
	struct blocked_call call = { .task = { .pid = entry->start.pid, .tid = entry->start.tid },
				     .is_32_bit = registers.word == 4,
				     .over = { .start = entry->start.time, .end = entry->time } };
	struct raw_syscall raw;

	registers_call(&registers, &raw);
	call.number = raw.number;
	memcpy(call.arguments, raw.args, sizeof(call.arguments));
	return call;
}

static struct capture waker_of(const struct wake_entry *entry)
{
	struct thread_registers registers = saved_registers(&entry->waker_registers);
	size_t skipped = registers.raw.rsp % COPIED_PAGE;
	struct capture waker = { .time = entry->time,
				 .pid = entry->pid,
				 .tid = entry->tid,
				 .in_kernel = true,
				 .has_stack = true,
				 .kernel_chain = { .at = entry->chain,
						   .len = MAX(entry->chain_size, 0) /
							  sizeof(uint64_t) } };

	if (entry->tid && entry->pages) {
		registers_to_state(&registers, &waker.user);
		waker.user.stack_address = registers.raw.rsp;
		waker.user.stack = entry->stack + skipped;
		waker.user.stack_size = entry->pages * COPIED_PAGE - skipped;
	}
	return waker;
}

bool wake_probe_take(struct wake_probe *probe, uint64_t until, struct wake_up *wake)
{
	const struct wake_entry *entry = &probe->entry;
	const struct wait_start *began = &entry->start;

	if (!probe->has_entry)
		probe->libbpf.ring_buffer__consume(probe->reader);
	if (!probe->has_entry || entry->time > until)
		return false;
	probe->has_entry = false;
	*wake = (struct wake_up){ .call = call_of(entry),
				  .chance = 1,
				  .spacing = began->spacing,
				  .waker = waker_of(entry),
				  .comm = entry->comm };
	if (began->gap < began->spacing &&
	    entry->time - began->time < MAX(began->spacing, LONG_WAIT_NS))
		wake->chance = (double)began->gap / (double)began->spacing;
	return true;
}
