#include "probe/fetcher.h"

#include <elf.h>
#include <errno.h>
#include <poll.h>
#include <sys/resource.h>

#include "base/io.h"
#include "probe/libbpf.h"

/* The queue is a ring, which programs that may sleep could use long before other kinds. */
#define QUEUE_SIZE (32 * MIB)
/* For another CPU to finish the entry that is ahead of the one that we want. */
#define PATIENCE_NS (100 * NS_PER_MS)
#define FIRST_PID_NAMESPACE 0xeffffffc
/* Values that no sample has asked for after this long belong to one that was lost. */
#define STALE_NS NS_PER_SECOND
#define MOST_INSTRUCTIONS 1024

/* The entry, but for its strings, is made at the top of the program's stack. */
#define HEAD_SIZE ((int)offsetof(struct fetched_arguments, strings))
#define AT(member) ((int)offsetof(struct fetched_arguments, member) - HEAD_SIZE)
#define SLOT(argument) (AT(values) + (argument) * (int)sizeof(uint64_t))
#define SCRATCH (AT(time) - (int)sizeof(uint64_t))
#define ENTRY BPF_REG_7
#define CONTEXT BPF_REG_6
#define FRAME BPF_REG_10

struct argument_fetcher {
	struct libbpf libbpf;
	int queue;
	struct ring_buffer *reader;
	uint64_t wanted_time; /* of the sample in hand */
	struct stat pid_namespace;
	VEC(struct fetched_arguments) waiting; /* oldest first */
};

struct fetch_program {
	struct bpf_insn code[MOST_INSTRUCTIONS];
	size_t len;
	bool may_sleep;
};

/* An error makes libbpf stop after this entry, and leave the later ones in the ring. */
static int keep_entry(void *context, void *data, size_t size)
{
	struct argument_fetcher *fetcher = context;
	struct fetched_arguments entry = {};

	memcpy(&entry, data, MIN(size, sizeof(entry)));
	if (!vec_push(&fetcher->waiting, entry))
		return -ENOMEM;
	return entry.time > fetcher->wanted_time ? -EAGAIN : 0;
}

static bool open_queue(struct argument_fetcher *fetcher, struct error *err)
{
	struct libbpf *libbpf = &fetcher->libbpf;
	struct rlimit limit;

	fetcher->queue = -1;
	if (!libbpf_load(libbpf, err))
		return false;
	/* Before Linux 5.11 libbpf's first call lifts this limit, which the command would inherit.
	 */
	getrlimit(RLIMIT_MEMLOCK, &limit);
	fetcher->queue = libbpf->bpf_map_create(BPF_MAP_TYPE_RINGBUF, NULL, 0, 0, QUEUE_SIZE, NULL);
	setrlimit(RLIMIT_MEMLOCK, &limit);
	if (fetcher->queue >= 0)
		fetcher->reader =
			libbpf->ring_buffer__new(fetcher->queue, keep_entry, fetcher, NULL);
	return (fetcher->reader && stat("/proc/self/ns/pid", &fetcher->pid_namespace) == 0) ||
	       fail_errno(err, "it needs BPF, of Linux 5.8 or later");
}

struct argument_fetcher *argument_fetcher_new(struct error *err)
{
	struct argument_fetcher *fetcher = calloc(1, sizeof(*fetcher));

	if (fetcher ? open_queue(fetcher, err) : fail_memory(err))
		return fetcher;
	argument_fetcher_free(fetcher);
	return NULL;
}

void argument_fetcher_free(struct argument_fetcher *fetcher)
{
	if (!fetcher)
		return;
	if (fetcher->reader)
		fetcher->libbpf.ring_buffer__free(fetcher->reader);
	close_fd(&fetcher->queue);
	vec_free(&fetcher->waiting);
	free(fetcher);
}

static void emit(struct fetch_program *program, uint8_t code, uint8_t to, uint8_t from, int offset,
		 int32_t immediate)
{
	program->code[program->len++] = (struct bpf_insn){ .code = code,
							   .dst_reg = to,
							   .src_reg = from,
							   .off = (int16_t)offset,
							   .imm = immediate };
}

static void with_number(struct fetch_program *program, uint8_t operation, uint8_t to,
			int32_t number)
{
	emit(program, BPF_ALU64 | BPF_K | operation, to, 0, 0, number);
}

static void with_register(struct fetch_program *program, uint8_t operation, uint8_t to,
			  uint8_t from)
{
	emit(program, BPF_ALU64 | BPF_X | operation, to, from, 0, 0);
}

static void load_wide(struct fetch_program *program, uint8_t to, uint8_t meaning, uint64_t value)
{
	/* NOLINTNEXTLINE(misc-redundant-expression): two of the parts are 0 */
	emit(program, BPF_LD | BPF_DW | BPF_IMM, to, meaning, 0, (int32_t)value);
	emit(program, 0, 0, 0, 0, (int32_t)(value >> 32));
}

static void point_at(struct fetch_program *program, uint8_t to, int offset)
{
	with_register(program, BPF_MOV, to, FRAME);
	with_number(program, BPF_ADD, to, offset);
}

static void call(struct fetch_program *program, enum bpf_func_id helper)
{
	emit(program, BPF_JMP | BPF_CALL, 0, 0, 0, helper);
}

static void store_result(struct fetch_program *program, int offset)
{
	emit(program, BPF_STX | BPF_MEM | BPF_DW, FRAME, BPF_REG_0, offset, 0);
}

/* Adds a saved register, times `scale`, to the address in r3. */
static void add_saved(struct fetch_program *program, struct cpu_register saved, unsigned scale)
{
	emit(program, BPF_LDX | BPF_MEM | BPF_DW, BPF_REG_1, CONTEXT, saved.saved_at, 0);
	with_number(program, BPF_LSH, BPF_REG_1, 64 - saved.bits);
	with_number(program, BPF_RSH, BPF_REG_1, 64 - saved.bits);
	with_number(program, BPF_MUL, BPF_REG_1, (int32_t)scale);
	with_register(program, BPF_ADD, BPF_REG_3, BPF_REG_1);
}

/* Reads from the address in r3. Only a program that may sleep can wait for a page to come in. */
static void read_user(struct fetch_program *program, int to, unsigned size)
{
	point_at(program, BPF_REG_1, to);
	with_number(program, BPF_MOV, BPF_REG_2, (int32_t)size);
	call(program, program->may_sleep ? BPF_FUNC_copy_from_user : BPF_FUNC_probe_read_user);
}

/* The helper for strings never waits, so the pages at both ends are brought in before. */
static void touch_string(struct fetch_program *program, int slot)
{
	for (int end = 0; end < FETCHED_STRING_SIZE; end += FETCHED_STRING_SIZE - 1) {
		emit(program, BPF_LDX | BPF_MEM | BPF_DW, BPF_REG_3, FRAME, slot, 0);
		with_number(program, BPF_ADD, BPF_REG_3, end);
		read_user(program, SCRATCH, 1);
	}
}

static void copy_string(struct fetch_program *program, int argument)
{
	emit(program, BPF_LDX | BPF_MEM | BPF_DW, BPF_REG_3, FRAME, SLOT(argument), 0);
	with_register(program, BPF_MOV, BPF_REG_1, ENTRY);
	with_number(program, BPF_ADD, BPF_REG_1, HEAD_SIZE + argument * FETCHED_STRING_SIZE);
	with_number(program, BPF_MOV, BPF_REG_2, FETCHED_STRING_SIZE);
	call(program, BPF_FUNC_probe_read_user_str);
	store_result(program, SLOT(argument));
}

static void emit_argument(struct fetch_program *program, unsigned machine,
			  const struct argument_fetch *argument, int slot)
{
	const struct operand *operand = argument->operand;

	load_wide(program, BPF_REG_3, 0, (uint64_t)operand->displacement + argument->from_pc);
	if (*operand->symbol)
		add_saved(program,
			  (struct cpu_register){ .name = "",
						 .saved_at = operand_pc_saved_at(machine),
						 .bits = 64 },
			  1);
	if (*operand->base.name)
		add_saved(program, operand->base, 1);
	if (*operand->index.name)
		add_saved(program, operand->index, operand->scale);
	if (machine == EM_386) /* a move of 32 bits wraps the sum as the CPU did */
		emit(program, BPF_ALU | BPF_MOV | BPF_X, BPF_REG_3, BPF_REG_3, 0, 0);
	read_user(program, slot, operand->size);
	emit(program, BPF_LDX | BPF_MEM | BPF_DW, BPF_REG_1, FRAME, AT(failure), 0);
	with_register(program, BPF_OR, BPF_REG_0, BPF_REG_1);
	store_result(program, AT(failure));
	if (argument->is_string)
		touch_string(program, slot);
}

static void emit_head(struct fetch_program *program, const struct argument_fetcher *fetcher,
		      size_t point)
{
	with_register(program, BPF_MOV, CONTEXT, BPF_REG_1);
	for (int offset = SCRATCH; offset < 0; offset += (int)sizeof(uint64_t))
		emit(program, BPF_ST | BPF_MEM | BPF_DW, FRAME, 0, offset,
		     offset == AT(point) ? (int32_t)point : 0);
	call(program, BPF_FUNC_ktime_get_ns);
	store_result(program, AT(time));
	/* Samples have the ids of our namespace. Only the first has a helper for nested ones. */
	if (fetcher->pid_namespace.st_ino == FIRST_PID_NAMESPACE) {
		call(program, BPF_FUNC_get_current_pid_tgid);
		store_result(program, AT(tid));
		return;
	}
	load_wide(program, BPF_REG_1, 0, fetcher->pid_namespace.st_dev);
	load_wide(program, BPF_REG_2, 0, fetcher->pid_namespace.st_ino);
	point_at(program, BPF_REG_3, AT(tid));
	with_number(program, BPF_MOV, BPF_REG_4, sizeof(struct bpf_pidns_info));
	call(program, BPF_FUNC_get_ns_current_pid_tgid);
}

/* Nothing sleeps while the entry is reserved, which holds up the reader. */
static void emit_tail(struct fetch_program *program, const struct argument_fetcher *fetcher,
		      const struct argument_fetch *arguments)
{
	int strings = SDT_MAX_ARGUMENTS;
	size_t when_full;

	while (strings && !arguments[strings - 1].is_string)
		strings--;
	load_wide(program, BPF_REG_1, BPF_PSEUDO_MAP_FD, fetcher->queue);
	with_number(program, BPF_MOV, BPF_REG_2, HEAD_SIZE + strings * FETCHED_STRING_SIZE);
	with_number(program, BPF_MOV, BPF_REG_3, 0);
	call(program, BPF_FUNC_ringbuf_reserve);
	when_full = program->len;
	emit(program, BPF_JMP | BPF_JEQ | BPF_K, BPF_REG_0, 0, 0, 0);
	with_register(program, BPF_MOV, ENTRY, BPF_REG_0);
	for (int i = 0; i < strings; i++)
		if (arguments[i].is_string)
			copy_string(program, i);
	for (int offset = 0; offset < HEAD_SIZE; offset += (int)sizeof(uint64_t)) {
		emit(program, BPF_LDX | BPF_MEM | BPF_DW, BPF_REG_1, FRAME, AT(time) + offset, 0);
		emit(program, BPF_STX | BPF_MEM | BPF_DW, ENTRY, BPF_REG_1, offset, 0);
	}
	with_register(program, BPF_MOV, BPF_REG_1, ENTRY);
	with_number(program, BPF_MOV, BPF_REG_2, BPF_RB_NO_WAKEUP);
	call(program, BPF_FUNC_ringbuf_submit);
	program->code[when_full].off = (int16_t)(program->len - when_full - 1);
	with_number(program, BPF_MOV, BPF_REG_0, 1); /* go on and take the sample */
	emit(program, BPF_JMP | BPF_EXIT, 0, 0, 0, 0);
}

int argument_fetcher_load(const struct argument_fetcher *fetcher, size_t point, unsigned machine,
			  const struct argument_fetch arguments[SDT_MAX_ARGUMENTS],
			  struct error *err)
{
	int fd = -1;

	/* Before Linux 6.0 a probe's program may not sleep. */
	for (int attempt = 0; fd < 0 && attempt < 2; attempt++) {
		struct fetch_program program = { .may_sleep = !attempt };
		LIBBPF_OPTS(bpf_prog_load_opts, options,
			    .prog_flags = program.may_sleep ? BPF_F_SLEEPABLE : 0);

		emit_head(&program, fetcher, point);
		for (int i = 0; i < SDT_MAX_ARGUMENTS; i++)
			if (arguments[i].operand)
				emit_argument(&program, machine, &arguments[i], SLOT(i));
		emit_tail(&program, fetcher, arguments);
		/* The helpers that read memory ask for a licence that the GPL admits. */
		fd = fetcher->libbpf.bpf_prog_load(BPF_PROG_TYPE_KPROBE, NULL, "Dual MIT/GPL",
						   program.code, program.len, &options);
	}
	if (fd < 0)
		error_set_errno(err, "the kernel refuses the BPF program that would read it");
	return MAX(fd, -1);
}

/*
 * A sample's entry was queued before any that is stamped later than the sample. libbpf also stops
 * at an entry that another CPU is still filling in; the ring then polls as not empty.
 */
static void read_queue(struct argument_fetcher *fetcher, uint64_t time)
{
	struct pollfd queue = { .fd = fetcher->queue, .events = POLLIN };
	uint64_t give_up = 0;

	if (fetcher->waiting.len && vec_last(&fetcher->waiting)->time > time)
		return;
	fetcher->wanted_time = time;
	while (fetcher->libbpf.ring_buffer__consume(fetcher->reader) >= 0 &&
	       poll(&queue, 1, 0) > 0) {
		give_up = give_up ?: monotonic_ns() + PATIENCE_NS;
		if (monotonic_ns() > give_up)
			return;
		usleep(50); /* a yield would not let it run, as we have the higher priority */
	}
}

bool argument_fetcher_take(struct argument_fetcher *fetcher, uint64_t time, uint32_t tid,
			   size_t point, struct fetched_arguments *out)
{
	bool is_found = false;
	size_t kept = 0;

	read_queue(fetcher, time);
	vec_each (entry, &fetcher->waiting) {
		if (entry->tid == tid && entry->time <= time) {
			is_found = entry->point == point && !entry->failure;
			*out = *entry;
		} else if (entry->time + STALE_NS > time) {
			fetcher->waiting.at[kept++] = *entry;
		}
	}
	fetcher->waiting.len = kept;
	return is_found;
}
