#include "recorder/sources/perf/wake_programs.h"

/* Each stack puts the recording this much further in debt. The spacing is the debt less a burst. */
#define STACK_COST_NS (NS_PER_MS / 4)
/* One with less chance than this counts twice, as the switches between are not free. */
#define RARELY 8
#define BURST_NS (125 * NS_PER_MS)
#define MOST_SPACING_NS (250 * NS_PER_MS)

#define MOST_NAMED 64
/* The part of the registers that the kernel saves, as ptrace has them. */
#define SAVED_REGISTERS offsetof(struct x86_64_registers, fs_base)

#define CONTEXT BPF_REG_6
#define THREAD BPF_REG_7
#define NOW BPF_REG_8
#define ENTRY BPF_REG_9
#define OF_THREAD(member) PLACE(THREAD, offsetof(struct probed_thread, member))
#define OF_ENTRY(member) PLACE(ENTRY, offsetof(struct wake_entry, member))
#define KEY PLACE(FRAME, -8)
#define IDS PLACE(FRAME, -16)
#define NEW_THREAD PLACE(FRAME, IDS.offset - (int)sizeof(struct probed_thread))

static void call_with_key(struct bpf_code *code, int map, enum bpf_func_id helper)
{
	code_load_wide(code, BPF_REG_1, BPF_PSEUDO_MAP_FD, map);
	code_point(code, BPF_REG_2, KEY);
	code_call(code, helper);
}

static void find_current(struct bpf_code *code, const struct wake_setup *setup)
{
	code_call(code, BPF_FUNC_get_current_task);
	code_store(code, KEY, BPF_REG_0);
	call_with_key(code, setup->threads, BPF_FUNC_map_lookup_elem);
}

static void add_thread(struct bpf_code *code, const struct wake_setup *setup)
{
	for (int at = NEW_THREAD.offset; at < IDS.offset; at += (int)sizeof(uint64_t))
		code_store_number(code, PLACE(FRAME, at), 0);
	code_point(code, BPF_REG_3, NEW_THREAD);
	code_with_number(code, BPF_MOV, BPF_REG_4, BPF_ANY);
	call_with_key(code, setup->threads, BPF_FUNC_map_update_elem);
}

static void return_if_zero(struct bpf_code *code, uint8_t value)
{
	size_t goes_on = code_jump_if(code, BPF_JNE, value, 0);

	code_return(code, 0);
	code_land(code, goes_on);
}

static void load_pid(struct bpf_code *code)
{
	code_store_ids(code, IDS);
	code_load(code, BPF_REG_0, IDS);
	code_with_number(code, BPF_RSH, BPF_REG_0, 32);
}

/* Those that were named may fork, or wake, before they have ever left their CPUs. */
static size_t jump_if_not_recorded(struct bpf_code *code, const struct wake_setup *setup)
{
	const struct record_target *target = setup->target;
	size_t is_recorded[MOST_NAMED + 1], count = 0, is_other;

	find_current(code, setup);
	is_recorded[count++] = code_jump_if(code, BPF_JNE, BPF_REG_0, 0);
	load_pid(code);
	for (size_t i = 0; i < MIN(target->pids.len, MOST_NAMED); i++)
		is_recorded[count++] =
			code_jump_if(code, BPF_JEQ, BPF_REG_0, (int32_t)target->pids.at[i]);
	is_other = target->is_system ? code_jump_if(code, BPF_JEQ, BPF_REG_0, 0) :
				       code_jump_if(code, BPF_JNE, BPF_REG_0, setup->command);
	while (count)
		code_land(code, is_recorded[--count]);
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

/* Of the stack pointer only the low bits count, which are the same in every thread. */
static void note_gap(struct bpf_code *code)
{
	find_user_registers(code);
	code_store(code, OF_THREAD(registers), BPF_REG_0);
	code_load(code, BPF_REG_1, PLACE(BPF_REG_0, offsetof(struct x86_64_registers, rsp)));
	code_load(code, BPF_REG_2, PLACE(BPF_REG_0, offsetof(struct x86_64_registers, rip)));
	code_with_number(code, BPF_AND, BPF_REG_1, COPIED_PAGE - 1);
	code_with_number(code, BPF_MUL, BPF_REG_2, COPIED_PAGE);
	code_with_register(code, BPF_OR, BPF_REG_1, BPF_REG_2);
	code_load_wide(code, BPF_REG_2, 0, 0x9e3779b97f4a7c15);
	code_with_register(code, BPF_MUL, BPF_REG_1, BPF_REG_2);
	code_load(code, BPF_REG_2, OF_THREAD(start.place));
	code_store(code, OF_THREAD(last_place), BPF_REG_2);
	code_store(code, OF_THREAD(start.place), BPF_REG_1);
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

/* It ends the program. */
static void send_from(struct bpf_code *code, const struct wake_setup *setup, struct bpf_place from,
		      size_t size)
{
	code_load_wide(code, BPF_REG_1, BPF_PSEUDO_MAP_FD, setup->ring);
	code_point(code, BPF_REG_2, from);
	code_with_number(code, BPF_MOV, BPF_REG_3, (int32_t)size);
	code_with_number(code, BPF_MOV, BPF_REG_4, BPF_RB_NO_WAKEUP);
	code_call(code, BPF_FUNC_ringbuf_output);
	code_return(code, 0);
}

/*
 * Returns unless the switch is chosen. The map has the time at which the debt will be paid. CPUs
 * may race for it, and do no harm.
 */
static void choose(struct bpf_code *code, const struct wake_setup *setup)
{
	const uint8_t spacing = BPF_REG_1, gap = BPF_REG_2, paid_at = BPF_REG_3, debt = BPF_REG_4;
	size_t is_chosen, has_moved, is_likely;

	code_call(code, BPF_FUNC_get_prandom_u32);
	code_load_wide(code, paid_at, BPF_PSEUDO_MAP_VALUE, setup->debt);
	code_load(code, debt, PLACE(paid_at, 0));
	code_with_register(code, BPF_SUB, debt, NOW);
	bound(code, BPF_JSGE, debt, 0);
	bound(code, BPF_JLE, debt, BURST_NS + MOST_SPACING_NS);
	code_point(code, spacing, PLACE(debt, -(int)BURST_NS));
	bound(code, BPF_JSGE, spacing, 1);
	code_store(code, OF_THREAD(start.spacing), spacing);
	code_with_register(code, BPF_MOD, BPF_REG_0, spacing);
	code_load(code, gap, OF_THREAD(start.gap));
	is_chosen = code_jump_if_register(code, BPF_JLT, BPF_REG_0, gap);
	bound(code, BPF_JGE, spacing, LONG_WAIT_NS);
	code_store(code, OF_THREAD(told_from), spacing);
	code_load(code, BPF_REG_1, OF_THREAD(start.place));
	code_load(code, BPF_REG_2, OF_THREAD(last_place));
	has_moved = code_jump_if_register(code, BPF_JNE, BPF_REG_1, BPF_REG_2);
	code_return(code, 0);
	code_land(code, has_moved);
	send_from(code, setup, OF_THREAD(start), sizeof(struct wait_start));

	code_land(code, is_chosen);
	code_store_number(code, OF_THREAD(told_from), 1);
	code_with_register(code, BPF_ADD, debt, NOW);
	code_with_number(code, BPF_ADD, debt, STACK_COST_NS);
	code_with_number(code, BPF_DIV, spacing, RARELY);
	is_likely = code_jump_if_register(code, BPF_JGE, gap, spacing);
	code_with_number(code, BPF_ADD, debt, STACK_COST_NS);
	code_land(code, is_likely);
	code_store(code, PLACE(paid_at, 0), debt);
}

/* From the address in r3. */
static void copy_in(struct bpf_code *code, enum bpf_func_id helper, struct bpf_place to,
		    size_t size)
{
	code_point(code, BPF_REG_1, to);
	code_with_number(code, BPF_MOV, BPF_REG_2, (int32_t)size);
	code_call(code, helper);
}

static void copy_chain(struct bpf_code *code, struct bpf_place to, int32_t flags)
{
	code_with_register(code, BPF_MOV, BPF_REG_1, CONTEXT);
	code_point(code, BPF_REG_2, PLACE(to.base, to.offset + offsetof(struct entry_chain, at)));
	code_with_number(code, BPF_MOV, BPF_REG_3, CHAIN_FRAMES * sizeof(uint64_t));
	code_with_number(code, BPF_MOV, BPF_REG_4, flags);
	code_call(code, BPF_FUNC_get_stack);
	code_store(code, to, BPF_REG_0);
}

static void begin_entry(struct bpf_code *code, const struct wake_setup *setup)
{
	code_call(code, BPF_FUNC_get_smp_processor_id);
	code_store(code, KEY, BPF_REG_0);
	call_with_key(code, setup->drafts, BPF_FUNC_map_lookup_elem);
	return_if_zero(code, BPF_REG_0);
	code_with_register(code, BPF_MOV, ENTRY, BPF_REG_0);
	code_point(code, BPF_REG_3, OF_THREAD(start));
	copy_in(code, BPF_FUNC_probe_read_kernel, OF_ENTRY(wait), sizeof(struct wait_start));
	copy_chain(code, OF_ENTRY(kernel), 0);
}

static void send_entry(struct bpf_code *code, const struct wake_setup *setup, size_t size)
{
	code_call(code, BPF_FUNC_ktime_get_ns);
	code_store(code, OF_ENTRY(sent_at), BPF_REG_0);
	send_from(code, setup, OF_ENTRY(wait), size);
}

/* The stack is copied a page at a time, as it may end anywhere. */
static void send_with_current(struct bpf_code *code, const struct wake_setup *setup)
{
	int size = OF_ENTRY(stack).offset;

	code_store_ids(code, OF_ENTRY(tid));
	copy_in(code, BPF_FUNC_get_current_comm, OF_ENTRY(comm), COMM_SIZE);
	find_user_registers(code);
	code_with_register(code, BPF_MOV, BPF_REG_3, BPF_REG_0);
	copy_in(code, BPF_FUNC_probe_read_kernel, OF_ENTRY(registers), SAVED_REGISTERS);
	copy_chain(code, OF_ENTRY(user), BPF_F_USER_STACK);
	for (int page = 0; page < setup->pages; page++, size += COPIED_PAGE) {
		size_t is_copied;

		code_load(code, BPF_REG_3, OF_ENTRY(registers.rsp));
		code_with_number(code, BPF_AND, BPF_REG_3, -COPIED_PAGE);
		code_with_number(code, BPF_ADD, BPF_REG_3, page * COPIED_PAGE);
		copy_in(code, BPF_FUNC_probe_read_user, PLACE(ENTRY, size), COPIED_PAGE);
		is_copied = code_jump_if(code, BPF_JEQ, BPF_REG_0, 0);
		send_entry(code, setup, size);
		code_land(code, is_copied);
	}
	send_entry(code, setup, size);
}

/* It runs for our own events only. Those of a whole CPU also see the idle task, and us. */
void wake_write_switching(struct bpf_code *code, const struct wake_setup *setup)
{
	size_t is_known;

	code_with_register(code, BPF_MOV, CONTEXT, BPF_REG_1);
	load_pid(code);
	return_if_zero(code, BPF_REG_0);
	code_with_number(code, BPF_SUB, BPF_REG_0, getpid());
	return_if_zero(code, BPF_REG_0);
	find_current(code, setup);
	is_known = code_jump_if(code, BPF_JNE, BPF_REG_0, 0);
	add_thread(code, setup);
	call_with_key(code, setup->threads, BPF_FUNC_map_lookup_elem);
	return_if_zero(code, BPF_REG_0);
	code_land(code, is_known);
	code_with_register(code, BPF_MOV, THREAD, BPF_REG_0);
	code_call(code, BPF_FUNC_ktime_get_ns);
	code_with_register(code, BPF_MOV, NOW, BPF_REG_0);
	code_store(code, OF_THREAD(start.time), NOW);
	code_load(code, BPF_REG_0, IDS);
	code_store(code, OF_THREAD(start.tid), BPF_REG_0);
	note_gap(code);
	choose(code, setup);
	begin_entry(code, setup);
	code_store_number(code, OF_ENTRY(woken_at), 0);
	send_with_current(code, setup);
}

/* The tracepoint's argument is the task that is being woken. */
void wake_write_waking(struct bpf_code *code, const struct wake_setup *setup)
{
	const uint8_t told_from = BPF_REG_9;
	size_t is_long, is_other;

	code_with_register(code, BPF_MOV, CONTEXT, BPF_REG_1);
	code_load(code, BPF_REG_0, PLACE(CONTEXT, 0));
	code_store(code, KEY, BPF_REG_0);
	call_with_key(code, setup->threads, BPF_FUNC_map_lookup_elem);
	return_if_zero(code, BPF_REG_0);
	code_with_register(code, BPF_MOV, THREAD, BPF_REG_0);
	code_load(code, told_from, OF_THREAD(told_from));
	return_if_zero(code, told_from);
	code_store_number(code, OF_THREAD(told_from), 0);
	code_call(code, BPF_FUNC_ktime_get_ns);
	code_with_register(code, BPF_MOV, NOW, BPF_REG_0);
	code_load(code, BPF_REG_1, OF_THREAD(start.time));
	code_with_register(code, BPF_SUB, BPF_REG_0, BPF_REG_1);
	code_with_number(code, BPF_ADD, BPF_REG_0, 1);
	is_long = code_jump_if_register(code, BPF_JGE, BPF_REG_0, told_from);
	code_return(code, 0);

	code_land(code, is_long);
	begin_entry(code, setup);
	code_store(code, OF_ENTRY(woken_at), NOW);
	code_load(code, BPF_REG_3, OF_THREAD(registers));
	copy_in(code, BPF_FUNC_probe_read_kernel, OF_ENTRY(call), SAVED_REGISTERS);
	is_other = jump_if_not_recorded(code, setup);
	send_with_current(code, setup);
	code_land(code, is_other);
	send_entry(code, setup, offsetof(struct wake_entry, tid));
}

/* Its second argument is the child, which may have the address of a task that has ended. */
void wake_write_forking(struct bpf_code *code, const struct wake_setup *setup)
{
	size_t is_other;

	code_load(code, THREAD, PLACE(BPF_REG_1, sizeof(uint64_t)));
	is_other = jump_if_not_recorded(code, setup);
	code_store(code, KEY, THREAD);
	add_thread(code, setup);
	code_return(code, 0);

	code_land(code, is_other);
	code_store(code, KEY, THREAD);
	call_with_key(code, setup->threads, BPF_FUNC_map_delete_elem);
	code_return(code, 0);
}
