/*
 * Names for generated code. A frame must be given its object when it is sampled, which may be long
 * before its name is known, and one address may hold many functions, in time and across processes.
 * So each use of an address gets the next of a series of objects, its generations, and a symbol of
 * one byte names that use alone, if and when it is certain which code that was.
 */
#include "recorder/core/runtime.h"
#include "recorder/runtimes/jit/engine.h"
#include "recorder/runtimes/jit/frames.h"
#include "recorder/runtimes/jit/uses.h"

/* A mapping that has not taken effect by then never will. */
#define EARLY_MAP_NS (10 * NS_PER_SECOND)
#define MOST_CAVEATS 16
#define MOST_ANCESTORS 16
#define STRAY_HITS 3

/* What was secured of a process when it mapped or handed over something, for when the recording
 * gets there. */
struct jit_early_map {
	uint64_t time;
	struct jit_nsinfo nsinfo;
	int fd;
	bool is_dump, is_handed;
	int64_t clock_offset;
	const char *trouble;
};

struct jit_program {
	struct runtime_instance instance;
	struct jit_uses uses;
	struct process *task; /* NULL once the program has left it */
	struct jit_frames frames;
	enum engine engine;
	bool is_hit;
	uint64_t samples, hits; /* a hit has generated code that an interpreter did not call */
	uint64_t left_at;
};

struct jit {
	struct runtime runtime;
	struct jit_generations generations;
	struct tick_clock ticks;
	VEC(struct jit_early_map) early_maps;
	VEC(struct jit_program *) programs;
	struct pool caveats;
};

static void early_map_close(struct jit_early_map *early)
{
	nsinfo_close(&early->nsinfo);
	code_log_file_close(&early->fd);
}

static void program_free(struct jit_program *program)
{
	uses_clear(&program->uses);
	code_log_file_close(&program->uses.process->dump.fd);
	jit_frames_free(&program->frames);
	jit_process_release(program->uses.process);
	free(program);
}

static void jit_close(struct runtime *runtime)
{
	struct jit *jit = (struct jit *)runtime;

	vec_each (early, &jit->early_maps)
		early_map_close(early);
	vec_each (program, &jit->programs)
		program_free(*program);
	vec_free(&jit->early_maps);
	vec_free(&jit->programs);
	vec_free(&jit->ticks.readings);
	generations_free(&jit->generations);
	pool_free(&jit->caveats);
}

static bool is_known(const struct jit *jit, uint32_t pid)
{
	vec_each (early, &jit->early_maps)
		if (early->nsinfo.pid == pid)
			return true;
	vec_each (program, &jit->programs)
		if ((*program)->task && (*program)->task->pid == pid)
			return true;
	return false;
}

/* Takes over what it holds. */
static bool add_early_map(struct jit *jit, struct jit_early_map *early)
{
	if (early->fd >= 0)
		early->clock_offset = nsinfo_clock_offset(&early->nsinfo);
	if (vec_push(&jit->early_maps, *early))
		return true;
	early_map_close(early);
	return false;
}

static bool jit_take_log(struct runtime *runtime, struct handed_log *log)
{
	struct jit_early_map early = { .time = log->time,
				       .fd = take_fd(&log->fd),
				       .is_dump = log->is_dump,
				       .is_handed = true };

	nsinfo_find(&early.nsinfo, log->pid);
	return add_early_map((struct jit *)runtime, &early);
}

static bool jit_see_mapping(struct runtime *runtime, const struct mapping *mapping,
			    const struct object *object)
{
	struct jit *jit = (struct jit *)runtime;
	struct jit_early_map early = { .time = mapping->time,
				       .fd = -1,
				       .is_dump = mapping_is_jitdump(mapping) };

	if (!object_is_generated(object) || (!early.is_dump && is_known(jit, mapping->pid)))
		return true;
	if (early.is_dump && ticks_are_trusted() && !tick_clock_read(&jit->ticks))
		return false;
	nsinfo_find(&early.nsinfo, mapping->pid);
	if (early.is_dump)
		early.fd = nsinfo_open_dump(&early.nsinfo, mapping, &early.trouble);
	return add_early_map(jit, &early);
}

static struct jit_program *program_of(const struct jit *jit, const struct process *process)
{
	return (struct jit_program *)process_instance(process, &jit->runtime);
}

/* Takes over `nsinfo`. */
static bool add_program(struct jit *jit, struct process *process, struct jit_nsinfo *nsinfo)
{
	struct jit_process *code = jit_process_new(nsinfo, process->started_at, &jit->ticks);
	struct jit_program *program = code ? malloc(sizeof(*program)) : NULL;

	nsinfo->tmp = -1;
	if (!program || !vec_push(&jit->programs, program)) {
		jit_process_release(code);
		free(program);
		return false;
	}
	*program =
		(struct jit_program){ .uses = { .generations = &jit->generations, .process = code },
				      .task = process };
	process_add_instance(process, &jit->runtime, &program->instance);
	jit->generations.owner = &jit->runtime;
	return true;
}

static bool adopt_early_map(struct jit *jit, struct process *process, struct jit_early_map *early)
{
	struct jit_process *code;
	struct code_log *log;

	if (!program_of(jit, process) && !add_program(jit, process, &early->nsinfo))
		return false;
	code = program_of(jit, process)->uses.process;
	log = early->is_dump ? &code->dump : &code->map;
	if (log->is_handed && !early->is_handed)
		return true;
	if (early->fd >= 0) {
		code_log_adopt(log, take_fd(&early->fd), &code->nsinfo);
		log->clock_offset = early->clock_offset;
		log->is_handed = early->is_handed;
	} else if (early->trouble) {
		log->trouble = early->trouble;
	}
	return true;
}

/* Those of the process, up to that time. */
static bool adopt_early_maps(struct jit *jit, struct process *process, uint64_t time)
{
	size_t kept = 0;
	bool done = true;

	vec_each (early, &jit->early_maps) {
		if (early->nsinfo.pid != process->pid || early->time > time) {
			jit->early_maps.at[kept++] = *early;
			continue;
		}
		if (early->time >= process->started_at)
			done = done && adopt_early_map(jit, process, early);
		early_map_close(early);
	}
	jit->early_maps.len = kept;
	return done;
}

static bool jit_map(struct runtime *runtime, struct process *process, const struct change *change)
{
	struct jit *jit = (struct jit *)runtime;
	struct jit_nsinfo nsinfo;

	if (!object_is_generated(change->region.object))
		return true;
	if (!adopt_early_maps(jit, process, change->time))
		return false;
	if (program_of(jit, process))
		return true;
	nsinfo_find(&nsinfo, process->pid);
	return add_program(jit, process, &nsinfo);
}

static bool jit_fork(struct runtime_instance *parent, struct process *child, uint64_t time)
{
	struct jit_process *theirs = ((struct jit_program *)parent)->uses.process, *code;
	struct jit *jit = (struct jit *)parent->runtime;
	struct jit_nsinfo nsinfo;

	nsinfo_find(&nsinfo, child->pid);
	if (!nsinfo.inner_pid)
		nsinfo_inherit(&nsinfo, &theirs->nsinfo);
	if (!add_program(jit, child, &nsinfo))
		return false;
	code = program_of(jit, child)->uses.process;
	/* A program that forks and exits again and again must not keep all its ancestors. */
	if (theirs->ancestors == MOST_ANCESTORS)
		return true;
	code->ancestors = theirs->ancestors + 1;
	code->parent = theirs;
	code->forked_at = time;
	theirs->users++;
	return true;
}

/* The next flush names its code. */
static void jit_leave(struct runtime_instance *instance, uint64_t time)
{
	struct jit_program *program = (struct jit_program *)instance;

	program->task = NULL;
	program->left_at = time;
	/* Most are children that went on to exec, and a build has thousands between two flushes. */
	if (!program->is_hit && program->uses.process->users == 1) {
		nsinfo_close(&program->uses.process->nsinfo);
		code_log_file_close(&program->uses.process->dump.fd);
	}
}

static void identify_engine(struct jit_program *program)
{
	program->is_hit = true;
	program->engine = engine_of(program->task);
	program->uses.is_announced_first =
		program->engine == ENGINE_NODE || program->engine == ENGINE_DOTNET;
	if (program->engine == ENGINE_JVM)
		program->uses.process->map.kind = LOG_SNAPSHOT;
}

/* Gives each frame in generated code the generation of its address. */
static bool jit_rewrite(struct runtime_instance *instance, const struct capture *capture,
			struct walked_frames *frames, enum stack_end *end, struct error *err)
{
	struct jit_program *program = (struct jit_program *)instance;
	bool is_interpreted = false, is_hit = false;

	(void)end;
	if (!adopt_early_maps((struct jit *)instance->runtime, program->task, capture->time))
		return fail_memory(err);
	for (size_t i = frames->len; i--;) {
		struct walked_frame *walked = &frames->at[i];
		struct frame frame = { .offset = walked->offset, .exact = walked->exact };
		struct object *object = walked->owner;

		if (!object || !object_is_generated(object)) {
			is_interpreted = object && (object->record.flags &
						    (OBJECT_INTERPRETER | OBJECT_SCRIPT));
			continue;
		}
		is_hit |= !is_interpreted;
		if (!program->is_hit)
			identify_engine(program);
		if (!uses_hit(&program->uses, frame_site(&frame), capture->time, &object, err))
			return false;
		walked->owner = object;
	}
	program->samples++;
	program->hits += is_hit;
	return true;
}

static bool jit_restate(struct runtime *runtime, const struct object *object, uint64_t site,
			struct error *err)
{
	return generations_restate(&((struct jit *)runtime)->generations, object, site, err);
}

static const struct rule *jit_trace_generated(struct runtime_instance *instance,
					      const struct arch *arch, uint64_t address, bool exact,
					      uint64_t time)
{
	struct jit_program *program = (struct jit_program *)instance;

	return jit_frames_rule(&program->frames, program->uses.process, arch, address, exact, time);
}

static bool add_caveat(struct jit *jit, const char *text, struct error *err)
{
	size_t before = jit->caveats.by_hash.len;

	if (before == MOST_CAVEATS)
		return true;
	if (!pool_string(&jit->caveats, text))
		return fail_memory(err);
	return jit->caveats.by_hash.len == before ||
	       writer_record(jit->runtime.objects->writer,
			     &(struct record){ .type = RECORD_CAVEAT,
					       .caveat = { .event = "", .text = text } },
			     err);
}

/* Trampolines, such as libffi's for callbacks, are generated too. CPython's code is folded away. */
static bool wants_names(const struct jit_program *program)
{
	return program->engine != ENGINE_OTHER ||
	       program->hits > STRAY_HITS + program->samples / 100;
}

static bool finish_program(struct jit *jit, struct jit_program *program, struct error *err)
{
	struct jit_process *code = program->uses.process;
	struct path why;

	if (!program->is_hit && code->users == 1)
		return true;
	if (!jit_process_end(code, program->task ? UINT64_MAX : program->left_at))
		return fail_memory(err);
	if (!uses_settle(&program->uses, true, err))
		return false;
	why = engine_explain(program->engine, code, !program->uses.named && wants_names(program));
	return !program->uses.unnamed || !*why.text || add_caveat(jit, why.text, err);
}

/* A program may have had no sample since it handed over its log. */
static bool expire_early_maps(struct jit *jit)
{
	uint64_t now = monotonic_ns(), limit = now - MIN(now, EARLY_MAP_NS);
	size_t old = 0;

	if (!jit->early_maps.len || jit->early_maps.at[0].time > limit)
		return true;
	vec_each (program, &jit->programs)
		if ((*program)->task && !adopt_early_maps(jit, (*program)->task, limit))
			return false;
	while (old < jit->early_maps.len && jit->early_maps.at[old].time <= limit)
		early_map_close(&jit->early_maps.at[old++]);
	vec_drop_front(&jit->early_maps, old);
	return true;
}

static bool jit_flush(struct runtime *runtime, bool is_final, struct error *err)
{
	struct jit *jit = (struct jit *)runtime;
	size_t kept = 0;
	bool done = expire_early_maps(jit) || fail_memory(err);

	vec_each (each, &jit->programs) {
		struct jit_program *program = *each;

		if (!program->task || is_final)
			done = done && finish_program(jit, program, err);
		else
			done = done && uses_settle(&program->uses, false, err);
		if (!program->task)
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

const struct runtime_ops jit_runtime_ops = {
	.size = sizeof(struct jit),
	.close = jit_close,
	.is_announcement = mapping_is_jitdump,
	.see_mapping = jit_see_mapping,
	.map = jit_map,
	.take_log = jit_take_log,
	.fork = jit_fork,
	.leave = jit_leave,
	.trace_generated = jit_trace_generated,
	.rewrite = jit_rewrite,
	.restate = jit_restate,
	.flush = jit_flush,
};
