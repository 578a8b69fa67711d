#include "probe/fetcher.h"

#include <elf.h>
#include <errno.h>
#include <poll.h>

#include "base/io.h"
#include "probe/assembler.h"

/* The queue is a ring, which programs that may sleep could use long before other kinds. */
#define QUEUE_SIZE (32 * MIB)
/* For another CPU to finish the entry that is ahead of the one that we want. */
#define PATIENCE_NS (100 * NS_PER_MS)
/* Values that no sample has asked for after this long belong to one that was lost. */
#define STALE_NS NS_PER_SECOND

/* The entry, but for its strings, is made at the top of the program's stack. */
#define HEAD_SIZE ((int)offsetof(struct fetched_arguments, strings))
#define AT(member) ((int)offsetof(struct fetched_arguments, member) - HEAD_SIZE)
#define SLOT(argument) (AT(values) + (argument) * (int)sizeof(uint64_t))
#define SCRATCH (AT(time) - (int)sizeof(uint64_t))
#define ENTRY BPF_REG_7
#define CONTEXT BPF_REG_6

struct argument_fetcher {
	struct libbpf libbpf;
	int queue;
	struct ring_buffer *reader;
	uint64_t wanted_time;		       /* of the sample in hand */
	VEC(struct fetched_arguments) waiting; /* oldest first */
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

	fetcher->queue = -1;
	if (!libbpf_load(libbpf, err))
		return false;
	fetcher->queue = bpf_make_map(libbpf, BPF_MAP_TYPE_RINGBUF, 0, 0, QUEUE_SIZE);
	if (fetcher->queue >= 0)
		fetcher->reader =
			libbpf->ring_buffer__new(fetcher->queue, keep_entry, fetcher, NULL);
	return fetcher->reader || fail_errno(err, "it needs BPF, of Linux 5.8 or later");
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

static void store_result(struct bpf_code *code, int offset)
{
	code_store(code, PLACE(FRAME, offset), BPF_REG_0);
}

/* Adds a saved register, times `scale`, to the address in r3. */
static void add_saved(struct bpf_code *code, struct cpu_register saved, unsigned scale)
{
	code_load(code, BPF_REG_1, PLACE(CONTEXT, saved.saved_at));
	code_with_number(code, BPF_LSH, BPF_REG_1, 64 - saved.bits);
	code_with_number(code, BPF_RSH, BPF_REG_1, 64 - saved.bits);
	code_with_number(code, BPF_MUL, BPF_REG_1, (int32_t)scale);
	code_with_register(code, BPF_ADD, BPF_REG_3, BPF_REG_1);
}

/* Reads from the address in r3. Only a program that may sleep can wait for a page to come in. */
static void read_user(struct bpf_code *code, int to, unsigned size)
{
	code_point(code, BPF_REG_1, PLACE(FRAME, to));
	code_with_number(code, BPF_MOV, BPF_REG_2, (int32_t)size);
	code_call(code, code->may_sleep ? BPF_FUNC_copy_from_user : BPF_FUNC_probe_read_user);
}

/* The helper for strings never waits, so the pages at both ends are brought in before. */
static void touch_string(struct bpf_code *code, int slot)
{
	for (int end = 0; end < FETCHED_STRING_SIZE; end += FETCHED_STRING_SIZE - 1) {
		code_load(code, BPF_REG_3, PLACE(FRAME, slot));
		code_with_number(code, BPF_ADD, BPF_REG_3, end);
		read_user(code, SCRATCH, 1);
	}
}

static void copy_string(struct bpf_code *code, int argument)
{
	code_load(code, BPF_REG_3, PLACE(FRAME, SLOT(argument)));
	code_with_register(code, BPF_MOV, BPF_REG_1, ENTRY);
	code_with_number(code, BPF_ADD, BPF_REG_1, HEAD_SIZE + argument * FETCHED_STRING_SIZE);
	code_with_number(code, BPF_MOV, BPF_REG_2, FETCHED_STRING_SIZE);
	code_call(code, BPF_FUNC_probe_read_user_str);
	store_result(code, SLOT(argument));
}

static void emit_argument(struct bpf_code *code, unsigned machine,
			  const struct argument_fetch *argument, int slot)
{
	const struct operand *operand = argument->operand;

	code_load_wide(code, BPF_REG_3, 0, (uint64_t)operand->displacement + argument->from_pc);
	if (*operand->symbol)
		add_saved(code,
			  (struct cpu_register){ .name = "",
						 .saved_at = operand_pc_saved_at(machine),
						 .bits = 64 },
			  1);
	if (*operand->base.name)
		add_saved(code, operand->base, 1);
	if (*operand->index.name)
		add_saved(code, operand->index, operand->scale);
	if (machine == EM_386) /* a move of 32 bits wraps the sum as the CPU did */
		code_emit(code, BPF_ALU | BPF_MOV | BPF_X, BPF_REG_3, BPF_REG_3, 0, 0);
	read_user(code, slot, operand->size);
	code_load(code, BPF_REG_1, PLACE(FRAME, AT(failure)));
	code_with_register(code, BPF_OR, BPF_REG_0, BPF_REG_1);
	store_result(code, AT(failure));
	if (argument->is_string)
		touch_string(code, slot);
}

static void emit_head(struct bpf_code *code, size_t point)
{
	code_with_register(code, BPF_MOV, CONTEXT, BPF_REG_1);
	for (int offset = SCRATCH; offset < 0; offset += (int)sizeof(uint64_t))
		code_store_number(code, PLACE(FRAME, offset),
				  offset == AT(point) ? (int32_t)point : 0);
	code_call(code, BPF_FUNC_ktime_get_ns);
	store_result(code, AT(time));
	code_store_ids(code, PLACE(FRAME, AT(tid)));
}

/* Nothing sleeps while the entry is reserved, which holds up the reader. */
static void emit_tail(struct bpf_code *code, const struct argument_fetcher *fetcher,
		      const struct argument_fetch *arguments)
{
	int strings = SDT_MAX_ARGUMENTS;
	size_t when_full;

	while (strings && !arguments[strings - 1].is_string)
		strings--;
	code_reserve(code, fetcher->queue, HEAD_SIZE + strings * FETCHED_STRING_SIZE);
	when_full = code_jump_if(code, BPF_JEQ, BPF_REG_0, 0);
	code_with_register(code, BPF_MOV, ENTRY, BPF_REG_0);
	for (int i = 0; i < strings; i++)
		if (arguments[i].is_string)
			copy_string(code, i);
	for (int offset = 0; offset < HEAD_SIZE; offset += (int)sizeof(uint64_t)) {
		code_load(code, BPF_REG_1, PLACE(FRAME, AT(time) + offset));
		code_store(code, PLACE(ENTRY, offset), BPF_REG_1);
	}
	code_submit(code, ENTRY);
	code_land(code, when_full);
	code_return(code, 1); /* go on and take the sample */
}

int argument_fetcher_load(const struct argument_fetcher *fetcher, size_t point, unsigned machine,
			  const struct argument_fetch arguments[SDT_MAX_ARGUMENTS],
			  struct error *err)
{
	int fd = -1;

	/* Before Linux 6.0 a probe's program may not sleep. */
	for (int attempt = 0; fd < 0 && attempt < 2; attempt++) {
		struct bpf_code code = { .may_sleep = !attempt };

		emit_head(&code, point);
		for (int i = 0; i < SDT_MAX_ARGUMENTS; i++)
			if (arguments[i].operand)
				emit_argument(&code, machine, &arguments[i], SLOT(i));
		emit_tail(&code, fetcher, arguments);
		fd = bpf_load_code(&fetcher->libbpf, BPF_PROG_TYPE_KPROBE, &code);
	}
	if (fd < 0)
		error_set_errno(err, "the kernel refuses the BPF program that would read it");
	return fd;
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
