#include "recorder/runtimes/jit/uses.h"

#include <xxhash.h>

#include "recorder/core/runtime.h"

/* Objects last for the whole recording, so these limit how quickly they can add up. */
#define LONGEST_SERIES 4096
#define MOST_ADDRESSES 262144
/* For one program. Each takes about 300 bytes. */
#define MOST_USES 131072
#define RECHECK_NS (SNAPSHOT_GRACE_NS / 2)
/* Samples come in order, but the stack of a mark may come this much later. */
#define LATEST_SAMPLE_NS (2 * NS_PER_SECOND)
/* V8 writes its lines for the ELF files of `perf inject`, where a header precedes the code. */
#define V8_LINES_BIAS 0x40

struct jit_use {
	struct jit_visits visits;
	struct object *generation;
	enum jit_verdict verdict;
	uint64_t checked_at;
	uint64_t identity;   /* a hash of its name and line, once it is found */
	struct buffer words; /* its function, unit and file, each with its NUL */
	uint32_t line;
	uint32_t written_in; /* a segment */
};

/* Equal for two pieces of code that give the address the same name. */
static uint64_t code_identity(const struct jit_code *code, uint64_t address)
{
	return XXH3_64bits_withSeed(code->name, strlen(code->name),
				    code->lines.left ? code->born.last ^ address : 0);
}

static void put_function(struct buffer *out, struct jit_name name, const char *file)
{
	if (name.is_script && !name.function.left)
		buffer_printf(out, "JS:(anonymous %s:%u)", path_base(file), name.line);
	else
		buffer_printf(out, "%s%.*s", name.is_script ? "JS:" : "", (int)name.function.left,
			      (const char *)name.function.at);
}

/* A script's function is one function, whichever tier compiled it and wherever the script lies. */
static bool use_name(struct jit_use *use, const struct jit_code *code)
{
	struct jit_name name = jit_name_parse(code->name);
	struct path file = path_printf("%.*s", (int)name.file.left, (const char *)name.file.at);
	uint64_t address = use->visits.address - code->range.start + code->lines_origin;
	struct jit_line line;

	if (!dump_find_line(code->lines, address + (name.is_script ? V8_LINES_BIAS : 0), file.text,
			    &line))
		line = (struct jit_line){ .file = file.text };
	if (name.is_script || !dotnet_name_put(&use->words, code->name))
		put_function(&use->words, name, file.text);
	buffer_bytes(&use->words, "", 1);
	if (name.is_script)
		buffer_printf(&use->words, "%s:%u", path_base(file.text), name.line);
	buffer_bytes(&use->words, "", 1);
	buffer_printf(&use->words, "%.*s", PATH_MAX, line.file);
	buffer_bytes(&use->words, "", 1);
	use->line = line.line;
	use->identity = code_identity(code, use->visits.address);
	return !use->words.failed;
}

/* Does nothing if it has no name, or the segment has it already. */
static bool use_write(struct jit_use *use, struct writer *writer, struct error *err)
{
	struct cursor words = cursor_over(use->words.at, use->words.len);
	struct place place = { .line = use->line };
	struct symbol symbol = { .range = { .start = use->visits.address,
					    .end = use->visits.address + 1 },
				 .object = use->generation->record.id,
				 .places = &place,
				 .depth = 1 };

	if (!use->words.at || use->written_in == writer_segment(writer))
		return true;
	use->written_in = writer_segment(writer);
	place.function = cursor_c_string(&words);
	place.unit = cursor_c_string(&words);
	place.file = cursor_c_string(&words);
	return writer_symbol(writer, &symbol, err);
}

bool generations_restate(struct jit_generations *all, const struct object *object, uint64_t address,
			 struct error *err)
{
	struct jit_use *use = map_get_pointer(&all->in_use, object->record.id, address);

	return !use || use_write(use, all->owner->objects->writer, err);
}

void generations_free(struct jit_generations *generations)
{
	vec_free(&generations->series);
	map_free(&generations->taken);
	map_free(&generations->in_use);
}

static bool take_generation(struct jit_generations *all, uint64_t address, struct object **object,
			    struct error *err)
{
	static const struct object_record record = { .kind = OBJECT_ANONYMOUS,
						     .flags = OBJECT_EMBEDDED,
						     .path = "[jit]" };
	size_t next;

	if (all->taken.len >= MOST_ADDRESSES) {
		map_free(&all->taken);
		all->series.len = 0;
	}
	next = map_get(&all->taken, address, 0);
	*object = NULL;
	all->ran_out |= next == LONGEST_SERIES;
	if (next == LONGEST_SERIES)
		return true;
	*object = next < all->series.len ? all->series.at[next] :
					   objects_add(all->owner->objects, &record, err);
	if (!*object)
		return false;
	(*object)->runtime = all->owner;
	return ((next < all->series.len || vec_push(&all->series, *object)) &&
		map_put(&all->taken, address, 0, next + 1)) ||
	       fail_memory(err);
}

static void drop(struct jit_uses *uses, struct jit_use *use)
{
	map_remove(&uses->generations->in_use, use->generation->record.id, use->visits.address);
	uses->unnamed += use->verdict != VERDICT_FOUND;
	buffer_free(&use->words);
	free(use);
}

void uses_clear(struct jit_uses *uses)
{
	map_each (entry, &uses->latest)
		drop(uses, entry->value.pointer);
	vec_each (use, &uses->former)
		drop(uses, *use);
	map_free(&uses->latest);
	map_free(&uses->replaced);
	map_free(&uses->neighbours);
	vec_free(&uses->former);
}

/* Looks whether the code that was hit is still there, unless that was done after `time`. */
static void recheck(struct jit_uses *uses, struct jit_use *use, uint64_t time)
{
	struct jit_visits *visits = &use->visits;
	uint64_t block = visits->address / FINGERPRINT_SIZE;
	struct code_fingerprint print;

	if (use->checked_at > time || visits->is_replaced)
		return;
	use->checked_at = monotonic_ns();
	print = jit_process_fingerprint(uses->process, visits->address);
	visits->is_replaced = fingerprints_differ(&visits->print, &print);
	/* Once the process has gone, what was seen of its neighbours is all that there is. */
	if (visits->is_replaced)
		uses->failed |=
			!map_put(&uses->replaced, block, 0, use->checked_at / NS_PER_MS + 1);
	else if (!print.range.end)
		visits->is_replaced =
			map_get(&uses->replaced, block, 0) > visits->same_at / NS_PER_MS;
	if (!visits->is_replaced && visits->same_at && print.range.end)
		visits->same_at = use->checked_at;
}

static enum jit_verdict judge(struct jit_uses *uses, const struct jit_visits *visits, bool is_final,
			      const struct jit_code **code)
{
	enum jit_verdict verdict = jit_process_judge(uses->process, visits, is_final, code);

	return verdict == VERDICT_FOUND && !*(*code)->name ? VERDICT_UNKNOWN : verdict;
}

static bool settle(struct jit_uses *uses, struct jit_use *use, bool is_final, struct error *err)
{
	const struct jit_code *code;

	if (use->verdict != VERDICT_OPEN)
		return true;
	use->verdict = judge(uses, &use->visits, is_final, &code);
	if (use->verdict == VERDICT_FOUND && code->born.last > use->checked_at) {
		recheck(uses, use, UINT64_MAX);
		use->verdict = judge(uses, &use->visits, is_final, &code);
	}
	if (use->verdict != VERDICT_FOUND)
		return true;
	uses->named++;
	return use_name(use, code) ?
		       use_write(use, uses->generations->owner->objects->writer, err) :
		       fail_memory(err);
}

/* Whether a hit came after the code was last seen as it was, and before it was seen to be new. */
static bool casts_doubt(struct jit_uses *uses, struct jit_use *use, uint64_t time)
{
	if (use->visits.same_at)
		recheck(uses, use, time);
	return (use->visits.is_replaced || !use->visits.same_at) && time > use->visits.same_at &&
	       time < use->checked_at;
}

/* An address is first looked at some time after it was hit. Its neighbour may have seen more. */
static bool ask_neighbour(struct jit_uses *uses, struct jit_visits *visits)
{
	uint64_t block = visits->address / FINGERPRINT_SIZE;
	struct jit_use *neighbour =
		map_get_pointer(&uses->latest, map_get(&uses->neighbours, block, 0), 0);

	if (neighbour && casts_doubt(uses, neighbour, visits->when.first))
		visits->same_at = 0;
	return neighbour || !visits->address ||
	       map_put(&uses->neighbours, block, 0, visits->address);
}

/* Whether a hit is of the same code as those before it. If not, `next` is how its own use starts.
 */
static bool continues(struct jit_uses *uses, struct jit_use *use, struct jit_visits *next)
{
	const struct code_log *log = jit_process_log(uses->process, next->address);
	uint64_t time = next->when.first;
	const struct jit_code *code = history_latest(&log->history, next->address);
	enum jit_verdict verdict;

	/* The usual case needs no look at the process. */
	if (use->verdict == VERDICT_FOUND && code && log->kind != LOG_SNAPSHOT &&
	    code->born.last <= time && time <= log->known_until)
		return use->identity == code_identity(code, next->address);
	/* One that is in doubt takes the hits from before the new code was seen. */
	if (!use->visits.same_at && use->verdict == VERDICT_OPEN)
		return time < use->checked_at;
	if (casts_doubt(uses, use, time))
		next->same_at = 0;
	else if (use->verdict == VERDICT_OPEN &&
		 (!use->visits.is_replaced || time <= use->visits.same_at))
		return true;
	next->print = use->visits.print;
	verdict = judge(uses, next, false, &code);
	if (verdict == VERDICT_FOUND && !use->visits.is_replaced)
		return use->verdict == VERDICT_FOUND &&
		       use->identity == code_identity(code, next->address);
	return verdict == VERDICT_UNKNOWN && use->verdict == VERDICT_UNKNOWN;
}

static bool begin_use(struct jit_uses *uses, struct jit_visits visits, struct jit_use **use,
		      struct error *err)
{
	struct jit_use *earlier = *use;
	struct object *generation;

	*use = NULL;
	if (!take_generation(uses->generations, visits.address, &generation, err))
		return false;
	if (!generation)
		return true;
	if (!vec_reserve(&uses->former, uses->former.len + 1) || !(*use = malloc(sizeof(**use))))
		return fail_memory(err);
	**use = (struct jit_use){ .visits = visits,
				  .generation = generation,
				  .checked_at = monotonic_ns() };
	(*use)->visits.print = jit_process_fingerprint(uses->process, visits.address);
	if (!map_put_pointer(&uses->latest, visits.address, 0, *use)) {
		free(*use);
		return fail_memory(err);
	}
	if (earlier)
		uses->former.at[uses->former.len++] = earlier;
	return (map_put_pointer(&uses->generations->in_use, generation->record.id, visits.address,
				*use) ||
		fail_memory(err)) &&
	       settle(uses, *use, false, err);
}

bool uses_hit(struct jit_uses *uses, uint64_t address, uint64_t time, struct object **object,
	      struct error *err)
{
	struct jit_use *use = map_get_pointer(&uses->latest, address, 0);
	struct jit_visits visits = { .address = address,
				     .when = { .first = time, .last = time },
				     .same_at = time };

	uses->last_hit = MAX(uses->last_hit, time);
	if (!jit_process_read(uses->process, time) || (!use && !ask_neighbour(uses, &visits)))
		return fail_memory(err);
	if (use && !settle(uses, use, false, err))
		return false;
	if ((!use || !continues(uses, use, &visits)) && !begin_use(uses, visits, &use, err))
		return false;
	if (!use)
		return true;
	use->visits.when.first = MIN(use->visits.when.first, time);
	use->visits.when.last = MAX(use->visits.when.last, time);
	*object = use->generation;
	return use_write(use, uses->generations->owner->objects->writer, err);
}

/* Lowers `needed` to the first time that the use may still ask about. */
static bool review(struct jit_uses *uses, struct jit_use *use, bool is_final, uint64_t *needed,
		   struct error *err)
{
	const struct code_log *log = jit_process_log(uses->process, use->visits.address);

	if (use->verdict != VERDICT_OPEN)
		return true;
	if (use->visits.same_at && (is_final || !uses->is_announced_first))
		recheck(uses, use, is_final ? UINT64_MAX : monotonic_ns() - RECHECK_NS);
	if (log->known_until < use->visits.when.last)
		*needed = MIN(*needed, use->visits.when.first);
	return settle(uses, use, is_final, err);
}

bool uses_settle(struct jit_uses *uses, bool is_final, struct error *err)
{
	uint64_t needed = uses->last_hit - MIN(uses->last_hit, LATEST_SAMPLE_NS);
	bool is_full = uses->latest.len + uses->former.len > MOST_USES;
	size_t kept = 0;

	if (!uses->latest.len)
		return true;
	if (!jit_process_read(uses->process, monotonic_ns()))
		return fail_memory(err);
	map_each (entry, &uses->latest)
		if (!review(uses, entry->value.pointer, is_final || is_full, &needed, err))
			return false;
	vec_each (use, &uses->former)
		if (!review(uses, *use, is_final || is_full, &needed, err))
			return false;
	vec_each (use, &uses->former) {
		if ((*use)->verdict == VERDICT_OPEN)
			uses->former.at[kept++] = *use;
		else
			drop(uses, *use);
	}
	uses->former.len = kept;
	if (is_final || is_full)
		uses_clear(uses);
	history_forget(&uses->process->map.history, needed);
	history_forget(&uses->process->dump.history, needed);
	return !uses->failed || fail_memory(err);
}
