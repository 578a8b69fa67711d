#include "recorder/runtimes/jit/jit.h"

#include "base/io.h"
#include "recorder/runtimes/jit/prologues.h"
#include "recorder/runtimes/jit/uses.h"

/* A mapping that has not taken effect by then never will. */
#define SIGHTING_NS (10 * NS_PER_SECOND)
#define MOST_CAVEATS 16
#define MOST_ANCESTORS 16

enum engine {
	ENGINE_OTHER,
	ENGINE_NODE,
	ENGINE_JVM,
};

/* What was secured of a process when it mapped something, for when the recording gets there. */
struct sighting {
	uint64_t time;
	struct home home;
	int dump;
	int64_t clock_offset;
	const char *trouble;
};

struct jit_program {
	struct uses uses;
	struct prologues prologues;
	uint32_t pid;
	enum engine engine;
	bool is_hit, has_left;
	uint64_t left_at;
};

struct jit {
	struct generations generations;
	struct tick_clock ticks;
	VEC(struct sighting) sightings;
	VEC(struct jit_program *) programs;
	struct pool caveats;
};

struct jit *jit_new(struct objects *objects)
{
	struct jit *jit = calloc(1, sizeof(*jit));

	if (jit)
		jit->generations.objects = objects;
	return jit;
}

static void sighting_close(struct sighting *sighting)
{
	home_close(&sighting->home);
	close_fd(&sighting->dump);
}

static void program_free(struct jit_program *program)
{
	uses_clear(&program->uses);
	prologues_free(&program->prologues);
	close_fd(&program->uses.runtime->dump.fd);
	runtime_release(program->uses.runtime);
	free(program);
}

void jit_free(struct jit *jit)
{
	if (!jit)
		return;
	vec_each (sighting, &jit->sightings)
		sighting_close(sighting);
	vec_each (program, &jit->programs)
		program_free(*program);
	vec_free(&jit->sightings);
	vec_free(&jit->programs);
	vec_free(&jit->ticks.readings);
	generations_free(&jit->generations);
	pool_free(&jit->caveats);
	free(jit);
}

/* The kernel's own areas, such as [vsyscall] and [uprobes], are anonymous too. */
bool object_is_generated(const struct object *object)
{
	const char *path = object->record.path;

	return object->record.kind == OBJECT_ANONYMOUS &&
	       (path[0] != '[' || starts_with(path, "[anon") || streq(path, "[heap]"));
}

static bool is_sighted(const struct jit *jit, uint32_t pid)
{
	vec_each (sighting, &jit->sightings)
		if (sighting->home.pid == pid)
			return true;
	vec_each (program, &jit->programs)
		if ((*program)->pid == pid && !(*program)->has_left)
			return true;
	return false;
}

bool jit_sight(struct jit *jit, const struct mapping *mapping)
{
	struct sighting sighting = { .time = mapping->time, .dump = -1 };
	bool is_dump = mapping_is_jitdump(mapping);

	if (!is_dump && is_sighted(jit, mapping->pid))
		return true;
	if (is_dump && ticks_are_trusted() && !tick_clock_read(&jit->ticks))
		return false;
	home_find(&sighting.home, mapping->pid);
	if (is_dump) {
		sighting.clock_offset = home_clock_offset(&sighting.home);
		sighting.dump = home_open_dump(&sighting.home, mapping, &sighting.trouble);
	}
	if (vec_push(&jit->sightings, sighting))
		return true;
	sighting_close(&sighting);
	return false;
}

/* Takes over the home. */
static bool add_program(struct jit *jit, struct process *process, struct home *home)
{
	struct runtime *runtime = runtime_new(home, process->started_at, &jit->ticks);
	struct jit_program *program = runtime ? malloc(sizeof(*program)) : NULL;

	home->tmp = -1;
	if (!program || !vec_push(&jit->programs, program)) {
		runtime_release(runtime);
		free(program);
		return false;
	}
	*program = (struct jit_program){ .uses = { .generations = &jit->generations,
						   .runtime = runtime },
					 .pid = process->pid };
	process->jit = program;
	return true;
}

static bool adopt_sighting(struct jit *jit, struct process *process, struct sighting *sighting)
{
	struct runtime *runtime;

	if (!process->jit && !add_program(jit, process, &sighting->home))
		return false;
	runtime = process->jit->uses.runtime;
	if (sighting->dump >= 0) {
		code_log_adopt(&runtime->dump, take_fd(&sighting->dump), &runtime->home);
		runtime->dump.clock_offset = sighting->clock_offset;
	} else if (sighting->trouble) {
		runtime->dump.trouble = sighting->trouble;
	}
	return true;
}

bool jit_map(struct jit *jit, struct process *process, uint64_t time)
{
	struct home home;
	size_t kept = 0;
	bool done = true;

	vec_each (sighting, &jit->sightings) {
		if (sighting->home.pid != process->pid || sighting->time > time) {
			jit->sightings.at[kept++] = *sighting;
			continue;
		}
		if (sighting->time >= process->started_at)
			done = done && adopt_sighting(jit, process, sighting);
		sighting_close(sighting);
	}
	jit->sightings.len = kept;
	if (process->jit || !done)
		return done;
	home_find(&home, process->pid);
	return add_program(jit, process, &home);
}

bool jit_fork(struct jit *jit, struct process *child, const struct process *parent, uint64_t time)
{
	struct runtime *theirs, *runtime;
	struct home home;

	if (!parent->jit)
		return true;
	theirs = parent->jit->uses.runtime;
	home_find(&home, child->pid);
	if (!home.inner_pid)
		home_inherit(&home, &theirs->home);
	if (!add_program(jit, child, &home))
		return false;
	runtime = child->jit->uses.runtime;
	/* A program that forks and exits again and again must not keep all its ancestors. */
	if (theirs->ancestors == MOST_ANCESTORS)
		return true;
	runtime->ancestors = theirs->ancestors + 1;
	runtime->parent = theirs;
	runtime->forked_at = time;
	theirs->users++;
	return true;
}

void jit_leave(struct process *process, uint64_t time)
{
	struct jit_program *program = process->jit;

	process->jit = NULL;
	if (!program)
		return;
	program->has_left = true;
	program->left_at = time;
	/* Most are children that went on to exec, and a build has thousands between two flushes. */
	if (!program->is_hit && program->uses.runtime->users == 1) {
		home_close(&program->uses.runtime->home);
		close_fd(&program->uses.runtime->dump.fd);
	}
}

static enum engine engine_of(const struct process *process)
{
	vec_each (region, &process->regions) {
		const char *name = path_base(region->object->record.path);

		if (streq(name, "libjvm.so"))
			return ENGINE_JVM;
		if (streq(name, "node") || streq(name, "nodejs") || starts_with(name, "libnode.so"))
			return ENGINE_NODE;
	}
	return ENGINE_OTHER;
}

bool jit_hit(struct jit *jit, struct process *process, uint64_t address, uint64_t time,
	     struct object **object, struct error *err)
{
	struct jit_program *program;

	if (!process->jit && !jit_map(jit, process, time))
		return fail_memory(err);
	program = process->jit;
	if (!program->is_hit) {
		program->is_hit = true;
		program->engine = engine_of(process);
		program->uses.is_announced_first = program->engine == ENGINE_NODE;
		if (program->engine == ENGINE_JVM)
			program->uses.runtime->map.kind = LOG_SNAPSHOT;
	}
	return uses_hit(&program->uses, address, time, object, err);
}

bool jit_restate(struct jit *jit, const struct object *object, uint64_t address, struct error *err)
{
	struct use *use = map_get_pointer(&jit->generations.in_use, object->record.id, address);

	return !use || use_write(use, jit->generations.objects->writer, err);
}

bool jit_analyze_prologue(const struct process *process, const struct arch *arch, uint64_t address,
			  uint64_t time, struct prologue_analysis *prologue)
{
	struct jit_program *program = process->jit;

	if (!program || !arch->analyze_prologue)
		return false;
	if (prologues_find(&program->prologues, program->uses.runtime, arch, address, time,
			   prologue))
		return true;
	/* Unless it is told to, HotSpot keeps no frame pointers. */
	*prologue = (struct prologue_analysis){ .kind = PROLOGUE_LOST };
	return program->engine == ENGINE_JVM;
}

static bool add_caveat(struct jit *jit, const char *text, struct error *err)
{
	size_t before = jit->caveats.by_hash.len;

	if (before == MOST_CAVEATS)
		return true;
	if (!pool_string(&jit->caveats, text))
		return fail_memory(err);
	return jit->caveats.by_hash.len == before ||
	       writer_record(jit->generations.objects->writer,
			     &(struct record){ .type = RECORD_CAVEAT,
					       .caveat = { .event = "", .text = text } },
			     err);
}

static struct path explain(const struct jit_program *program)
{
	static const char *const remedies[] = {
		[ENGINE_OTHER] = "have its runtime write /tmp/perf-PID.map or a jitdump",
		[ENGINE_NODE] = "run node with --perf-basic-prof",
		[ENGINE_JVM] =
			("run java with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit, "
			 "or run `jcmd PID Compiler.perfmap` before the recording ends"),
	};
	const struct runtime *runtime = program->uses.runtime;
	const struct code_log *log = runtime_log(runtime);

	if (runtime->dump.trouble)
		return path_printf("JIT code stays addresses, as a jitdump %s",
				   runtime->dump.trouble);
	if (log->trouble)
		return path_printf("JIT code stays addresses, as /tmp/perf-%u.map %s",
				   runtime->home.inner_pid, log->trouble);
	if (log->offset < log->size || (runtime->dump.fd >= 0 && !runtime->dump.offset))
		return path_printf(
			"JIT code stays addresses, as its runtime had not written out the "
			"end of its %s%s",
			runtime->dump.fd >= 0 ? "jitdump" : "perf map",
			program->engine == ENGINE_NODE ? "; --perf-basic-prof holds nothing back" :
							 "");
	if (log->has_garbled_lines)
		return path_printf("JIT code stays addresses, and /tmp/perf-%u.map has lines that "
				   "are not 'START SIZE NAME' with numbers in hexadecimal",
				   runtime->home.inner_pid);
	if (!program->uses.named)
		return path_printf("JIT code has no names; to get them, %s",
				   remedies[program->engine]);
	return (struct path){ .text = "" };
}

static bool finish_program(struct jit *jit, struct jit_program *program, struct error *err)
{
	struct runtime *runtime = program->uses.runtime;
	struct path why;

	if (!program->is_hit && runtime->users == 1)
		return true;
	if (!runtime_end(runtime, program->has_left ? program->left_at : UINT64_MAX))
		return fail_memory(err);
	if (!uses_settle(&program->uses, true, err))
		return false;
	why = explain(program);
	return !program->uses.unnamed || !*why.text || add_caveat(jit, why.text, err);
}

static void expire_sightings(struct jit *jit)
{
	uint64_t now = monotonic_ns();
	size_t old = 0;

	while (old < jit->sightings.len && jit->sightings.at[old].time + SIGHTING_NS < now)
		sighting_close(&jit->sightings.at[old++]);
	vec_drop_front(&jit->sightings, old);
}

bool jit_flush(struct jit *jit, bool is_final, struct error *err)
{
	size_t kept = 0;
	bool done = true;

	expire_sightings(jit);
	vec_each (each, &jit->programs) {
		struct jit_program *program = *each;

		if (program->has_left || is_final)
			done = done && finish_program(jit, program, err);
		else
			done = done && uses_settle(&program->uses, false, err);
		if (program->has_left)
			program_free(program);
		else
			jit->programs.at[kept++] = program;
	}
	jit->programs.len = kept;
	return done &&
	       (!jit->generations.ran_out ||
		add_caveat(jit,
			   "JIT code stays addresses where an address was used by thousands of "
			   "functions or processes",
			   err));
}
