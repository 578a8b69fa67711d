#include "recorder/sources/perf/wake_probe.h"

#include <errno.h>

#include "base/io.h"
#include "recorder/sources/perf/wake_programs.h"

#define RING_SIZE (32 * MIB)
#define MOST_THREADS 16384

struct wake_probe {
	struct libbpf libbpf;
	struct wake_setup setup;
	int switching, waking, forking;
	struct ring_buffer *reader;
	size_t entry_size; /* 0 if there is none */
	struct wake_entry entry;
};

static int load(const struct wake_probe *probe, enum bpf_prog_type type, program_writer *write)
{
	struct bpf_code code = {};

	write(&code, &probe->setup);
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

	probe->entry.woken_at = probe->entry.tid = probe->entry.pid = 0;
	memcpy(&probe->entry, data, size);
	probe->entry_size = size;
	return -EAGAIN;
}

static bool start(struct wake_probe *probe, struct error *err)
{
	const struct libbpf *libbpf = &probe->libbpf;

	if (!REGISTERS_ARE_SUPPORTED)
		return fail(err, "it needs x86-64");
	if (!libbpf_load(&probe->libbpf, err))
		return false;
	return ((probe->setup.debt = bpf_make_map(libbpf, BPF_MAP_TYPE_ARRAY, sizeof(uint32_t),
						  sizeof(uint64_t), 1)) >= 0 &&
		(probe->setup.threads =
			 bpf_make_map(libbpf, BPF_MAP_TYPE_LRU_HASH, sizeof(uint64_t),
				      sizeof(struct probed_thread), MOST_THREADS)) >= 0 &&
		(probe->setup.drafts = bpf_make_map(libbpf, BPF_MAP_TYPE_ARRAY, sizeof(uint32_t),
						    offsetof(struct wake_entry, stack) +
							    probe->setup.pages * COPIED_PAGE,
						    sysconf(_SC_NPROCESSORS_CONF))) >= 0 &&
		(probe->setup.ring = bpf_make_map(libbpf, BPF_MAP_TYPE_RINGBUF, 0, 0, RING_SIZE)) >=
			0 &&
		(probe->reader =
			 libbpf->ring_buffer__new(probe->setup.ring, keep_entry, probe, NULL)) &&
		(probe->switching = load(probe, BPF_PROG_TYPE_PERF_EVENT, wake_write_switching)) >=
			0 &&
		(probe->forking = attach(probe, "sched_process_fork", wake_write_forking)) >= 0 &&
		(probe->waking = attach(probe, "sched_waking", wake_write_waking)) >= 0) ||
	       fail_errno(err, "it needs BPF and BTF, of Linux 5.15 or later");
}

struct wake_probe *wake_probe_new(const struct record_target *target, pid_t command,
				  size_t stack_bytes, struct error *err)
{
	struct wake_probe *probe = calloc(1, sizeof(*probe));

	if (!probe) {
		error_set_memory(err);
		return NULL;
	}
	probe->setup.target = target;
	probe->setup.command = target_is_command(target) ? command : -1;
	probe->setup.pages = (int)MIN(howmany(stack_bytes, COPIED_PAGE) + 1, MOST_PAGES);
	probe->setup.threads = probe->setup.debt = probe->setup.drafts = probe->setup.ring = -1;
	probe->switching = probe->waking = probe->forking = -1;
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
	close_fd(&probe->switching);
	if (probe->reader)
		probe->libbpf.ring_buffer__free(probe->reader);
	close_fd(&probe->setup.ring);
	close_fd(&probe->setup.threads);
	close_fd(&probe->setup.drafts);
	close_fd(&probe->setup.debt);
	free(probe);
}

int wake_probe_program(const struct wake_probe *probe)
{
	return probe->switching;
}

static struct blocked_call call_of(const struct wake_entry *entry)
{
	struct thread_registers registers = registers_of(&entry->call);
	struct blocked_call call = { .task = { .pid = entry->wait.pid, .tid = entry->wait.tid },
				     .is_32_bit = registers.word == 4,
				     .over = { .start = entry->wait.time,
					       .end = entry->woken_at } };
	struct raw_syscall raw;

	registers_call(&registers, &raw);
	call.number = raw.number;
	memcpy(call.arguments, raw.args, sizeof(call.arguments));
	return call;
}

static struct addresses chain_of(const struct entry_chain *chain)
{
	return (struct addresses){ .at = chain->at, .len = MAX(chain->size, 0) / sizeof(uint64_t) };
}

static struct capture thread_of(const struct wake_entry *entry, size_t size)
{
	struct thread_registers registers = registers_of(&entry->registers);
	size_t skipped = registers.raw.rsp % COPIED_PAGE;
	struct capture thread = { .time = entry->woken_at ?: entry->wait.time,
				  .pid = entry->pid,
				  .tid = entry->tid,
				  .in_kernel = true,
				  .has_stack = true,
				  .kernel_chain = chain_of(&entry->kernel) };

	/* A thread of the kernel's has no address, and nor has one that io_uring made. */
	if (!entry->tid || !registers.raw.rip)
		return thread;
	size -= offsetof(struct wake_entry, stack);
	registers_to_state(&registers, &thread.user);
	thread.user.stack_address = registers.raw.rsp;
	thread.user.stack = entry->stack + skipped;
	thread.user.stack_size = size - MIN(size, skipped);
	thread.user_chain = chain_of(&entry->user);
	thread.user_chain_is_cut = thread.user_chain.len == CHAIN_FRAMES;
	return thread;
}

static double chance_of(const struct wake_entry *entry)
{
	const struct wait_start *wait = &entry->wait;

	return wait->gap < wait->spacing &&
			       entry->woken_at < wait->time + MAX(wait->spacing, LONG_WAIT_NS) ?
		       (double)wait->gap / (double)wait->spacing :
		       1;
}

bool wake_probe_take(struct wake_probe *probe, uint64_t until, struct probe_report *report)
{
	const struct wake_entry *entry = &probe->entry;

	if (!probe->entry_size)
		probe->libbpf.ring_buffer__consume(probe->reader);
	if (!probe->entry_size || (entry->woken_at ?: entry->wait.time) > until)
		return false;
	report->kind = PROBED_PLACE;
	report->place = entry->wait.place;
	report->spacing = entry->wait.spacing;
	report->call = call_of(entry);
	if (probe->entry_size > sizeof(entry->wait)) {
		report->kind = entry->woken_at ? PROBED_WAKING : PROBED_SWITCH;
		report->thread = thread_of(entry, probe->entry_size);
		report->delay = entry->sent_at - report->thread.time;
		report->comm = entry->comm;
		report->chance = chance_of(entry);
	}
	probe->entry_size = 0;
	return true;
}
