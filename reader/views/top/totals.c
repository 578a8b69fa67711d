#include "reader/views/top/totals.h"

#include <inttypes.h>
#include <stdio.h>

#include "dso/elf/hash.h"

/* A recorder holds nothing back for longer, so silence beyond this means that nothing ran. */
#define LAG_NS (600 * NS_PER_MS)
/* With twice as many threads, those that are lighter than these and idle become one row. */
#define THREADS_KEPT ((size_t)512)

/* A function, a dso or a thread. */
struct top_entry {
	struct top_row row;
	uint64_t key[2];
	/* For a dso, any of its functions. Only the thread that publishes may look into it. */
	const struct function *function;
	const char *detail; /* the function's, when the row was named */
	char ids[32], comm[];
};

struct top_part {
	struct top_entry *entry;
	struct top_share share;
};

/* What one update added, and the window will lose again. */
struct top_batch {
	uint64_t start, end;
	struct top_sums sums;
	struct top_part *parts;
	size_t count;
};

void totals_init(struct top_totals *totals, uint64_t window_ns)
{
	*totals = (struct top_totals){ .window_ns = window_ns, .lock = PTHREAD_MUTEX_INITIALIZER };
}

void totals_free(struct top_totals *totals)
{
	vec_each (entry, &totals->entries)
		free(*entry);
	vec_free(&totals->entries);
	for (enum top_group group = 0; group < GROUP_COUNT; group++)
		map_free(&totals->by_key[group]);
	vec_each (batch, &totals->batches)
		free(batch->parts);
	vec_free(&totals->batches);
	pool_free(&totals->titles);
	buffer_free(&totals->event);
	buffer_free(&totals->notes);
}

static void share_add(struct top_share *sum, struct top_share part, int sign)
{
	sum->self += sign * part.self;
	sum->total += sign * part.total;
}

static void sums_add(struct top_sums *sums, const struct top_sums *part, int sign)
{
	sums->samples += sign * part->samples;
	sums->weight += sign * part->weight;
	sums->lost += sign * part->lost;
	sums->cut += sign * part->cut;
}

static void apply(struct top_totals *totals, const struct top_batch *batch, enum top_period period,
		  int sign)
{
	sums_add(&totals->sums[period], &batch->sums, sign);
	for (size_t i = 0; i < batch->count; i++)
		share_add(&batch->parts[i].entry->row.shares[period], batch->parts[i].share, sign);
}

static void drop_batches(struct top_totals *totals, uint64_t until)
{
	size_t count = 0;

	for (; count < totals->batches.len && totals->batches.at[count].end <= until; count++) {
		apply(totals, &totals->batches.at[count], PERIOD_WINDOW, -1);
		free(totals->batches.at[count].parts);
	}
	vec_drop_front(&totals->batches, count);
}

static void slide_window(struct top_totals *totals, uint64_t now)
{
	drop_batches(totals, now - MIN(now, totals->window_ns));
}

static struct top_entry *find_entry(struct top_totals *totals, enum top_group group, uint64_t who,
				    uint64_t what, const char *comm)
{
	struct top_entry *entry = map_get_pointer(&totals->by_key[group], who, what);
	size_t size = strlen(comm) + 1;

	if (entry)
		return entry;
	entry = malloc(sizeof(*entry) + size);
	if (!entry || !vec_push(&totals->entries, entry)) {
		free(entry);
		return NULL;
	}
	*entry = (struct top_entry){
		.row = { .group = group, .name = entry->comm, .home = entry->ids },
		.key = { who, what }
	};
	memcpy(entry->comm, comm, size);
	return map_put_pointer(&totals->by_key[group], who, what, entry) ? entry : NULL;
}

static struct top_entry *entry_of_thread(struct top_totals *totals,
					 const struct thread_record *thread)
{
	struct top_entry *entry;
	uint64_t what;

	memcpy(&what, hash_bytes(thread->comm, strlen(thread->comm)).bytes, sizeof(what));
	entry = find_entry(totals, GROUP_THREAD, thread->pid << 32 | (uint32_t)thread->tid, what,
			   thread->comm);
	if (entry)
		snprintf(entry->ids, sizeof(entry->ids), "%" PRIu64 "/%" PRIu64, thread->pid,
			 thread->tid);
	return entry;
}

static bool add_part(struct top_totals *totals, struct top_batch *batch, enum top_group group,
		     const struct row *row)
{
	const struct function *function = row->frame->function;
	uintptr_t key = group == GROUP_DSO ? (uintptr_t)function->dso : (uintptr_t)function;
	struct top_entry *entry;

	/* A part with no weight would not keep its entry from being folded away. */
	if (!row->cost.total.weight || (group == GROUP_DSO && !function->dso->binary))
		return true;
	entry = group == GROUP_THREAD ? entry_of_thread(totals, &row->context->thread) :
					find_entry(totals, group, key, 0, "");
	if (!entry)
		return false;
	entry->function = group == GROUP_THREAD ? NULL : function;
	batch->parts[batch->count++] =
		(struct top_part){ .entry = entry,
				   .share = { .self = row->cost.self.weight,
					      .total = row->cost.total.weight } };
	return true;
}

static bool add_batch(struct top_totals *totals, const struct top_update *update)
{
	struct top_sums all = { .samples = update->event->cost.samples,
				.weight = update->event->cost.weight,
				.lost = update->event->lost,
				.cut = trace_event_cut(update->event) };
	struct top_batch batch = { .start = update->since, .end = totals->time, .sums = all };
	size_t count = 1;
	bool done = true;

	for (enum top_group group = 0; group < GROUP_COUNT; group++)
		count += update->rows[group].len;
	if (!vec_reserve(&totals->batches, totals->batches.len + 1) ||
	    !(batch.parts = calloc(count, sizeof(*batch.parts))))
		return false;
	for (enum top_group group = 0; group < GROUP_COUNT; group++)
		vec_each (row, &update->rows[group])
			done = done && add_part(totals, &batch, group, row);
	sums_add(&batch.sums, &totals->published, -1);
	totals->published = all;
	apply(totals, &batch, PERIOD_WINDOW, 1);
	apply(totals, &batch, PERIOD_ALL, 1);
	totals->batches.at[totals->batches.len++] = batch;
	return done;
}

/* A name gains a detail or a tag when a namesake turns up, however long after its last sample. */
static bool name_entry(struct top_totals *totals, struct top_entry *entry)
{
	const struct function *function = entry->function;
	AUTO(buffer_free) struct buffer text = {};
	const char *title;

	if (entry->row.group == GROUP_DSO) {
		entry->row.name = function->dso->name;
		return true;
	}
	entry->row.home = function->dso->name;
	if (entry->detail == function->detail)
		return true;
	function_title(&text, function);
	if (text.failed || !(title = pool_string(&totals->titles, buffer_text(&text))))
		return false;
	entry->row.name = title;
	entry->detail = function->detail;
	return true;
}

static int compare_heaviest(const void *left, const void *right)
{
	const struct top_entry *a = *(struct top_entry *const *)left;
	const struct top_entry *b = *(struct top_entry *const *)right;

	return COMPARE(b->row.shares[PERIOD_ALL].total, a->row.shares[PERIOD_ALL].total);
}

/* Threads come and go without end, as code does not. */
static bool fold_threads(struct top_totals *totals)
{
	struct top_entry *other =
		find_entry(totals, GROUP_THREAD, UINT64_MAX, 0, "[other threads]");
	size_t kept = 0, rank = 0;

	if (!other)
		return false;
	vec_sort(&totals->entries, compare_heaviest);
	vec_each (each, &totals->entries) {
		struct top_entry *entry = *each;

		if (entry->row.group != GROUP_THREAD || entry == other || ++rank <= THREADS_KEPT ||
		    entry->row.shares[PERIOD_WINDOW].total) {
			totals->entries.at[kept++] = entry;
			continue;
		}
		share_add(&other->row.shares[PERIOD_ALL], entry->row.shares[PERIOD_ALL], 1);
		map_remove(&totals->by_key[GROUP_THREAD], entry->key[0], entry->key[1]);
		free(entry);
	}
	totals->entries.len = kept;
	return true;
}

bool totals_publish(struct top_totals *totals, const struct top_update *update)
{
	bool done;

	pthread_mutex_lock(&totals->lock);
	totals->start = totals->start ?: update->start;
	totals->time = MAX(totals->time, update->time);
	totals->has_ended = update->has_ended;
	totals->event.len = totals->notes.len = 0;
	buffer_printf(&totals->event, "%s", update->event->record.name);
	buffer_bytes(&totals->notes, update->notes.at, update->notes.len);
	done = add_batch(totals, update) && !totals->event.failed && !totals->notes.failed;
	vec_each (entry, &totals->entries)
		done = done && (!(*entry)->function || name_entry(totals, *entry));
	slide_window(totals, totals->time);
	done = done &&
	       (totals->by_key[GROUP_THREAD].len <= 2 * THREADS_KEPT || fold_threads(totals));
	pthread_mutex_unlock(&totals->lock);
	return done;
}

static uint64_t known_until(const struct top_totals *totals)
{
	return totals->has_ended ? totals->time : MAX(totals->time, monotonic_ns() - LAG_NS);
}

bool totals_has_begun(struct top_totals *totals)
{
	bool has_begun;

	pthread_mutex_lock(&totals->lock);
	has_begun = totals->start;
	pthread_mutex_unlock(&totals->lock);
	return has_begun;
}

void totals_reset(struct top_totals *totals)
{
	pthread_mutex_lock(&totals->lock);
	drop_batches(totals, UINT64_MAX);
	vec_each (entry, &totals->entries)
		(*entry)->row.shares[PERIOD_ALL] = (struct top_share){};
	totals->sums[PERIOD_ALL] = (struct top_sums){};
	totals->start = known_until(totals);
	pthread_mutex_unlock(&totals->lock);
}

static bool copy_rows(const struct top_totals *totals, struct top_snapshot *out)
{
	vec_each (entry, &totals->entries) {
		struct top_row row = (*entry)->row;

		if (!row.shares[PERIOD_ALL].total)
			continue;
		row.name = arena_string(&out->arena, row.name);
		row.home = arena_string(&out->arena, row.home);
		if (!row.name || !row.home || !vec_push(&out->rows, row))
			return false;
	}
	return true;
}

static bool copy_texts(const struct top_totals *totals, struct top_snapshot *out)
{
	for (struct cursor in = cursor_over(totals->notes.at, totals->notes.len); in.left;) {
		const char *note = arena_string(&out->arena, cursor_c_string(&in));

		if (!note || !vec_push(&out->notes, note))
			return false;
	}
	out->event = arena_string(&out->arena, buffer_text(&totals->event));
	return out->event;
}

bool totals_snapshot(struct top_totals *totals, struct top_snapshot *out)
{
	uint64_t now, span;
	bool done;

	snapshot_free(out);
	pthread_mutex_lock(&totals->lock);
	now = known_until(totals);
	slide_window(totals, now);
	span = totals->window_ns;
	/* The oldest batch counts whole, though it began before the window did. */
	if (totals->batches.len)
		span = MAX(span, now - MIN(now, totals->batches.at[0].start));
	out->spans_ns[PERIOD_ALL] = now - MIN(now, totals->start);
	out->spans_ns[PERIOD_WINDOW] = MIN(span, out->spans_ns[PERIOD_ALL]);
	memcpy(out->sums, totals->sums, sizeof(out->sums));
	done = copy_rows(totals, out) && copy_texts(totals, out);
	pthread_mutex_unlock(&totals->lock);
	return done;
}

void snapshot_free(struct top_snapshot *snapshot)
{
	vec_free(&snapshot->rows);
	vec_free(&snapshot->notes);
	arena_free(&snapshot->arena);
	*snapshot = (struct top_snapshot){};
}
