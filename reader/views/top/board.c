#include "reader/views/top/board.h"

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

/* What one piece of news added, and the window will lose again. */
struct top_batch {
	uint64_t start, end;
	struct top_sums sums;
	struct top_part *parts;
	size_t count;
};

void board_init(struct top_board *board, uint64_t window_ns)
{
	*board = (struct top_board){ .window_ns = window_ns, .lock = PTHREAD_MUTEX_INITIALIZER };
}

void board_free(struct top_board *board)
{
	vec_each (entry, &board->entries)
		free(*entry);
	vec_free(&board->entries);
	for (enum top_group group = 0; group < GROUP_COUNT; group++)
		map_free(&board->by_key[group]);
	vec_each (batch, &board->batches)
		free(batch->parts);
	vec_free(&board->batches);
	pool_free(&board->titles);
	buffer_free(&board->event);
	buffer_free(&board->notes);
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

static void apply(struct top_board *board, const struct top_batch *batch, enum top_period period,
		  int sign)
{
	sums_add(&board->sums[period], &batch->sums, sign);
	for (size_t i = 0; i < batch->count; i++)
		share_add(&batch->parts[i].entry->row.shares[period], batch->parts[i].share, sign);
}

static void drop_batches(struct top_board *board, uint64_t until)
{
	size_t count = 0;

	for (; count < board->batches.len && board->batches.at[count].end <= until; count++) {
		apply(board, &board->batches.at[count], PERIOD_WINDOW, -1);
		free(board->batches.at[count].parts);
	}
	vec_drop_front(&board->batches, count);
}

static void slide_window(struct top_board *board, uint64_t now)
{
	drop_batches(board, now - MIN(now, board->window_ns));
}

static struct top_entry *find_entry(struct top_board *board, enum top_group group, uint64_t who,
				    uint64_t what, const char *comm)
{
	struct top_entry *entry = map_get_pointer(&board->by_key[group], who, what);
	size_t size = strlen(comm) + 1;

	if (entry)
		return entry;
	entry = malloc(sizeof(*entry) + size);
	if (!entry || !vec_push(&board->entries, entry)) {
		free(entry);
		return NULL;
	}
	*entry = (struct top_entry){
		.row = { .group = group, .name = entry->comm, .home = entry->ids },
		.key = { who, what }
	};
	memcpy(entry->comm, comm, size);
	return map_put_pointer(&board->by_key[group], who, what, entry) ? entry : NULL;
}

static struct top_entry *entry_of_thread(struct top_board *board,
					 const struct thread_record *thread)
{
	struct top_entry *entry;
	uint64_t what;

	memcpy(&what, hash_bytes(thread->comm, strlen(thread->comm)).bytes, sizeof(what));
	entry = find_entry(board, GROUP_THREAD, thread->pid << 32 | (uint32_t)thread->tid, what,
			   thread->comm);
	if (entry)
		snprintf(entry->ids, sizeof(entry->ids), "%" PRIu64 "/%" PRIu64, thread->pid,
			 thread->tid);
	return entry;
}

static bool add_part(struct top_board *board, struct top_batch *batch, enum top_group group,
		     const struct row *row)
{
	const struct function *function = row->frame->function;
	uintptr_t key = group == GROUP_DSO ? (uintptr_t)function->dso : (uintptr_t)function;
	struct top_entry *entry;

	/* A part with no weight would not keep its entry from being folded away. */
	if (!row->cost.total.weight || (group == GROUP_DSO && !function->dso->binary))
		return true;
	entry = group == GROUP_THREAD ? entry_of_thread(board, &row->context->thread) :
					find_entry(board, group, key, 0, "");
	if (!entry)
		return false;
	entry->function = group == GROUP_THREAD ? NULL : function;
	batch->parts[batch->count++] =
		(struct top_part){ .entry = entry,
				   .share = { .self = row->cost.self.weight,
					      .total = row->cost.total.weight } };
	return true;
}

static bool add_batch(struct top_board *board, const struct top_news *news)
{
	struct top_sums all = { .samples = news->event->cost.samples,
				.weight = news->event->cost.weight,
				.lost = news->event->lost,
				.cut = trace_event_cut(news->event) };
	struct top_batch batch = { .start = news->since, .end = board->time, .sums = all };
	size_t count = 1;
	bool done = true;

	for (enum top_group group = 0; group < GROUP_COUNT; group++)
		count += news->rows[group].len;
	if (!vec_reserve(&board->batches, board->batches.len + 1) ||
	    !(batch.parts = calloc(count, sizeof(*batch.parts))))
		return false;
	for (enum top_group group = 0; group < GROUP_COUNT; group++)
		vec_each (row, &news->rows[group])
			done = done && add_part(board, &batch, group, row);
	sums_add(&batch.sums, &board->published, -1);
	board->published = all;
	apply(board, &batch, PERIOD_WINDOW, 1);
	apply(board, &batch, PERIOD_ALL, 1);
	board->batches.at[board->batches.len++] = batch;
	return done;
}

/* A name gains a detail or a tag when a namesake turns up, however long after its last sample. */
static bool name_entry(struct top_board *board, struct top_entry *entry)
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
	if (text.failed || !(title = pool_string(&board->titles, buffer_text(&text))))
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
static bool fold_threads(struct top_board *board)
{
	struct top_entry *other = find_entry(board, GROUP_THREAD, UINT64_MAX, 0, "[other threads]");
	size_t kept = 0, rank = 0;

	if (!other)
		return false;
	vec_sort(&board->entries, compare_heaviest);
	vec_each (each, &board->entries) {
		struct top_entry *entry = *each;

		if (entry->row.group != GROUP_THREAD || entry == other || ++rank <= THREADS_KEPT ||
		    entry->row.shares[PERIOD_WINDOW].total) {
			board->entries.at[kept++] = entry;
			continue;
		}
		share_add(&other->row.shares[PERIOD_ALL], entry->row.shares[PERIOD_ALL], 1);
		map_remove(&board->by_key[GROUP_THREAD], entry->key[0], entry->key[1]);
		free(entry);
	}
	board->entries.len = kept;
	return true;
}

bool board_publish(struct top_board *board, const struct top_news *news)
{
	bool done;

	pthread_mutex_lock(&board->lock);
	board->start = board->start ?: news->start;
	board->time = MAX(board->time, news->time);
	board->has_ended = news->has_ended;
	board->event.len = board->notes.len = 0;
	buffer_printf(&board->event, "%s", news->event->record.name);
	buffer_bytes(&board->notes, news->notes.at, news->notes.len);
	done = add_batch(board, news) && !board->event.failed && !board->notes.failed;
	vec_each (entry, &board->entries)
		done = done && (!(*entry)->function || name_entry(board, *entry));
	slide_window(board, board->time);
	done = done && (board->by_key[GROUP_THREAD].len <= 2 * THREADS_KEPT || fold_threads(board));
	pthread_mutex_unlock(&board->lock);
	return done;
}

static uint64_t known_until(const struct top_board *board)
{
	return board->has_ended ? board->time : MAX(board->time, monotonic_ns() - LAG_NS);
}

bool board_has_begun(struct top_board *board)
{
	bool has_begun;

	pthread_mutex_lock(&board->lock);
	has_begun = board->start;
	pthread_mutex_unlock(&board->lock);
	return has_begun;
}

void board_reset(struct top_board *board)
{
	pthread_mutex_lock(&board->lock);
	drop_batches(board, UINT64_MAX);
	vec_each (entry, &board->entries)
		(*entry)->row.shares[PERIOD_ALL] = (struct top_share){};
	board->sums[PERIOD_ALL] = (struct top_sums){};
	board->start = known_until(board);
	pthread_mutex_unlock(&board->lock);
}

static bool copy_rows(const struct top_board *board, struct top_snapshot *out)
{
	vec_each (entry, &board->entries) {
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

static bool copy_texts(const struct top_board *board, struct top_snapshot *out)
{
	for (struct cursor in = cursor_over(board->notes.at, board->notes.len); in.left;) {
		const char *note = arena_string(&out->arena, cursor_c_string(&in));

		if (!note || !vec_push(&out->notes, note))
			return false;
	}
	out->event = arena_string(&out->arena, buffer_text(&board->event));
	return out->event;
}

bool board_snapshot(struct top_board *board, struct top_snapshot *out)
{
	uint64_t now, span;
	bool done;

	snapshot_free(out);
	pthread_mutex_lock(&board->lock);
	now = known_until(board);
	slide_window(board, now);
	span = board->window_ns;
	/* The oldest batch counts whole, though it began before the window did. */
	if (board->batches.len)
		span = MAX(span, now - MIN(now, board->batches.at[0].start));
	out->spans_ns[PERIOD_ALL] = now - MIN(now, board->start);
	out->spans_ns[PERIOD_WINDOW] = MIN(span, out->spans_ns[PERIOD_ALL]);
	memcpy(out->sums, board->sums, sizeof(out->sums));
	done = copy_rows(board, out) && copy_texts(board, out);
	pthread_mutex_unlock(&board->lock);
	return done;
}

void snapshot_free(struct top_snapshot *snapshot)
{
	vec_free(&snapshot->rows);
	vec_free(&snapshot->notes);
	arena_free(&snapshot->arena);
	*snapshot = (struct top_snapshot){};
}
