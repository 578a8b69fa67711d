#include "recorder/runtimes/jit/uses.h"

#include "base/io.h"

/* Objects last for the whole recording, so these limit how quickly they can add up. */
#define LONGEST_SERIES 4096
#define MOST_ADDRESSES 262144
/* For one program. Each takes about 300 bytes. */
#define MOST_USES 131072
#define RECHECK_NS (SNAPSHOT_GRACE_NS / 2)
/* Samples come in order, but the stack of a mark may come this much later. */
#define LATEST_SAMPLE_NS (2 * NS_PER_SECOND)

void generations_free(struct generations *generations)
{
	vec_free(&generations->series);
	map_free(&generations->taken);
	map_free(&generations->in_use);
}

static bool take_generation(struct generations *all, uint64_t address, struct object **object,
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
					   objects_add(all->objects, &record, err);
	if (!*object)
		return false;
	return ((next < all->series.len || vec_push(&all->series, *object)) &&
		map_put(&all->taken, address, 0, next + 1)) ||
	       fail_memory(err);
}

static void drop(struct uses *uses, struct use *use)
{
	map_remove(&uses->generations->in_use, use->generation->record.id, use->visits.address);
	uses->unnamed += use->verdict != VERDICT_FOUND;
	use_free(use);
}

void uses_clear(struct uses *uses)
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
static void recheck(struct uses *uses, struct use *use, uint64_t time)
{
	struct visits *visits = &use->visits;
	uint64_t block = visits->address / PRINT_SIZE;
	struct code_print print;

	if (use->checked_at > time || visits->is_replaced)
		return;
	use->checked_at = monotonic_ns();
	print = runtime_print(uses->runtime, visits->address);
	visits->is_replaced = prints_differ(&visits->print, &print);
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

static enum verdict judge(struct uses *uses, const struct visits *visits, bool is_final,
			  const struct jit_code **code)
{
	enum verdict verdict = runtime_judge(uses->runtime, visits, is_final, code);

	return verdict == VERDICT_FOUND && !*(*code)->name ? VERDICT_UNKNOWN : verdict;
}

static bool settle(struct uses *uses, struct use *use, bool is_final, struct error *err)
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
	return use_name(use, code) ? use_write(use, uses->generations->objects->writer, err) :
				     fail_memory(err);
}

/* Whether a hit came after the code was last seen as it was, and before it was seen to be new. */
static bool casts_doubt(struct uses *uses, struct use *use, uint64_t time)
{
	if (use->visits.same_at)
		recheck(uses, use, time);
	return (use->visits.is_replaced || !use->visits.same_at) && time > use->visits.same_at &&
	       time < use->checked_at;
}

/* An address is first looked at some time after it was hit. Its neighbour may have seen more. */
static bool ask_neighbour(struct uses *uses, struct visits *visits)
{
	uint64_t block = visits->address / PRINT_SIZE;
	struct use *neighbour =
		map_get_pointer(&uses->latest, map_get(&uses->neighbours, block, 0), 0);

	if (neighbour && casts_doubt(uses, neighbour, visits->when.first))
		visits->same_at = 0;
	return neighbour || !visits->address ||
	       map_put(&uses->neighbours, block, 0, visits->address);
}

/* Whether a hit is of the same code as those before it. If not, `next` is how its own use starts.
 */
static bool continues(struct uses *uses, struct use *use, struct visits *next)
{
	const struct code_log *log = runtime_log(uses->runtime);
	uint64_t time = next->when.first;
	const struct jit_code *code = history_latest(&log->history, next->address);
	enum verdict verdict;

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

static bool begin_use(struct uses *uses, struct visits visits, struct use **use, struct error *err)
{
	struct use *earlier = *use;
	struct object *generation;

	*use = NULL;
	if (!take_generation(uses->generations, visits.address, &generation, err))
		return false;
	if (!generation)
		return true;
	if (!vec_reserve(&uses->former, uses->former.len + 1) || !(*use = malloc(sizeof(**use))))
		return fail_memory(err);
	**use = (struct use){ .visits = visits,
			      .generation = generation,
			      .checked_at = monotonic_ns() };
	(*use)->visits.print = runtime_print(uses->runtime, visits.address);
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

bool uses_hit(struct uses *uses, uint64_t address, uint64_t time, struct object **object,
	      struct error *err)
{
	struct use *use = map_get_pointer(&uses->latest, address, 0);
	struct visits visits = { .address = address,
				 .when = { .first = time, .last = time },
				 .same_at = time };

	uses->last_hit = MAX(uses->last_hit, time);
	if (!runtime_read(uses->runtime, time) || (!use && !ask_neighbour(uses, &visits)))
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
	return use_write(use, uses->generations->objects->writer, err);
}

/* Lowers `needed` to the first time that the use may still ask about. */
static bool review(struct uses *uses, struct use *use, bool is_final, uint64_t *needed,
		   struct error *err)
{
	const struct code_log *log = runtime_log(uses->runtime);

	if (use->verdict != VERDICT_OPEN)
		return true;
	if (use->visits.same_at && (is_final || !uses->is_announced_first))
		recheck(uses, use, is_final ? UINT64_MAX : monotonic_ns() - RECHECK_NS);
	if (log->known_until < use->visits.when.last)
		*needed = MIN(*needed, use->visits.when.first);
	return settle(uses, use, is_final, err);
}

bool uses_settle(struct uses *uses, bool is_final, struct error *err)
{
	uint64_t needed = uses->last_hit - MIN(uses->last_hit, LATEST_SAMPLE_NS);
	bool is_full = uses->latest.len + uses->former.len > MOST_USES;
	size_t kept = 0;

	if (!uses->latest.len)
		return true;
	if (!runtime_read(uses->runtime, monotonic_ns()))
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
	history_forget(&uses->runtime->map.history, needed);
	history_forget(&uses->runtime->dump.history, needed);
	return !uses->failed || fail_memory(err);
}
