#include "reader/views/top/board.h"

#include <inttypes.h>
#include <stdio.h>

#include "dso/elf/hash.h"

/* A recorder holds nothing back for longer, so silence beyond this means that nothing ran. */
#define LAG_NS (600 * NS_PER_MS)
/* With twice as many threads, those that are lighter than these and idle become one row. */
#define THREADS_KEPT ((size_t)512)

struct top_part {
	struct top_entry *entry;
	struct share share;
};

/* What one piece of news added, and the window will lose again. */
struct top_batch {
	uint64_t start, end;
	struct top_sums sums;
	struct top_part *parts;
	size_t count;
};

struct thread_entry {
	struct top_entry entry;
	uint64_t who, what;
	char ids[32], comm[];
};

void board_init(struct board *board, uint64_t window_ns)
{
	*board = (struct board){ .window_ns = window_ns,
				 .lock = PTHREAD_MUTEX_INITIALIZER,
				 .other_threads.row = { .group = GROUP_THREAD,
							.name = "[other threads]",
							.home = "",
							.unit = "" } };
}

void board_free(struct board *board)
{
	map_each (entry, &board->threads)
		free(entry->value.pointer);
	map_free(&board->threads);
	vec_each (batch, &board->batches)
		free(batch->parts);
	vec_free(&board->batches);
	vec_free(&board->touched);
	vec_free(&board->entries);
	buffer_free(&board->event);
	buffer_free(&board->notes);
}

struct top_entry *board_thread(struct board *board, const struct thread_record *thread)
{
	size_t size = strlen(thread->comm) + 1;
	struct cookie hash = hash_bytes(thread->comm, size);
	uint64_t who = thread->pid << 32 | (uint32_t)thread->tid, what;
	struct thread_entry *known;

	memcpy(&what, hash.bytes, sizeof(what));
	known = map_get_pointer(&board->threads, who, what);
	if (known)
		return &known->entry;
	known = malloc(sizeof(*known) + size);
	if (!known || !map_put_pointer(&board->threads, who, what, known)) {
		free(known);
		return NULL;
	}
	*known = (struct thread_entry){ .entry = { .row = { .group = GROUP_THREAD,
							    .name = known->comm,
							    .home = known->ids,
							    .unit = "" } },
					.who = who,
					.what = what };
	snprintf(known->ids, sizeof(known->ids), "%" PRIu64 "/%" PRIu64, thread->pid, thread->tid);
	memcpy(known->comm, thread->comm, size);
	return &known->entry;
}

void board_begin_sample(struct board *board, uint64_t time, uint64_t weight, bool is_cut)
{
	board->pending_since = board->pending_since ?: time;
	board->sample_number++;
	board->pending.samples++;
	board->pending.weight += weight;
	board->pending.cut += is_cut;
}

bool board_count(struct board *board, struct top_entry *entry, uint64_t weight, bool is_self)
{
	if (!entry->is_pending && !vec_push(&board->touched, entry))
		return false;
	entry->is_pending = true;
	entry->pending.self += is_self ? weight : 0;
	entry->pending.total += entry->last_sample != board->sample_number ? weight : 0;
	entry->last_sample = board->sample_number;
	return true;
}

static void share_add(struct share *sum, struct share part, int sign)
{
	sum->self += sign * part.self;
	sum->total += sign * part.total;
}

static void apply(struct board *board, const struct top_batch *batch, enum top_period period,
		  int sign)
{
	struct top_sums *sums = &board->sums[period];

	sums->samples += sign * batch->sums.samples;
	sums->weight += sign * batch->sums.weight;
	sums->lost += sign * batch->sums.lost;
	sums->cut += sign * batch->sums.cut;
	for (size_t i = 0; i < batch->count; i++)
		share_add(&batch->parts[i].entry->row.shares[period], batch->parts[i].share, sign);
}

static void drop_batches(struct board *board, uint64_t until)
{
	size_t count = 0;

	for (; count < board->batches.len && board->batches.at[count].end <= until; count++) {
		apply(board, &board->batches.at[count], PERIOD_WINDOW, -1);
		free(board->batches.at[count].parts);
	}
	vec_drop_front(&board->batches, count);
}

static void slide_window(struct board *board, uint64_t now)
{
	drop_batches(board, now - MIN(now, board->window_ns));
}

static void list(struct board *board, struct top_entry *entry)
{
	if (!entry->is_listed)
		board->entries.at[board->entries.len++] = entry;
	entry->is_listed = true;
}

static bool add_batch(struct board *board, uint64_t time)
{
	struct top_batch batch = { .start = board->pending_since ?: time,
				   .end = time,
				   .sums = board->pending };

	if (!vec_reserve(&board->entries, board->entries.len + board->touched.len + 1) ||
	    !vec_reserve(&board->batches, board->batches.len + 1) ||
	    !(batch.parts = calloc(board->touched.len + 1, sizeof(*batch.parts))))
		return false;
	vec_each (each, &board->touched) {
		struct top_entry *entry = *each;

		/* A part with no weight would not keep its entry from being folded away. */
		if (entry->pending.total)
			batch.parts[batch.count++] =
				(struct top_part){ .entry = entry, .share = entry->pending };
		entry->pending = (struct share){};
		entry->is_pending = false;
		list(board, entry);
	}
	apply(board, &batch, PERIOD_WINDOW, 1);
	apply(board, &batch, PERIOD_ALL, 1);
	board->batches.at[board->batches.len++] = batch;
	board->touched.len = board->pending_since = 0;
	board->pending = (struct top_sums){};
	return true;
}

static int compare_heaviest(const void *left, const void *right)
{
	const struct top_entry *a = *(struct top_entry *const *)left;
	const struct top_entry *b = *(struct top_entry *const *)right;

	return COMPARE(b->row.shares[PERIOD_ALL].total, a->row.shares[PERIOD_ALL].total);
}

/* Threads come and go without end, as code does not. */
static void fold_threads(struct board *board)
{
	struct top_entry *other = &board->other_threads;
	size_t kept = 0, rank = 0;

	list(board, other);
	vec_sort(&board->entries, compare_heaviest);
	vec_each (each, &board->entries) {
		struct top_row *row = &(*each)->row;
		struct thread_entry *thread = (struct thread_entry *)*each;

		if (row->group != GROUP_THREAD || *each == other || ++rank <= THREADS_KEPT ||
		    row->shares[PERIOD_WINDOW].total) {
			board->entries.at[kept++] = *each;
			continue;
		}
		share_add(&other->row.shares[PERIOD_ALL], row->shares[PERIOD_ALL], 1);
		map_remove(&board->threads, thread->who, thread->what);
		free(thread);
	}
	board->entries.len = kept;
}

bool board_publish(struct board *board, const struct top_news *news)
{
	bool done;

	board->pending.lost = news->lost;
	pthread_mutex_lock(&board->lock);
	board->start = board->start ?: news->start;
	board->time = MAX(board->time, news->time);
	board->has_ended = news->has_ended;
	board->event.len = board->notes.len = 0;
	buffer_printf(&board->event, "%s", news->event);
	buffer_bytes(&board->notes, news->notes->at, news->notes->len);
	done = add_batch(board, board->time) && !board->event.failed && !board->notes.failed;
	slide_window(board, board->time);
	if (done && board->threads.len > 2 * THREADS_KEPT)
		fold_threads(board);
	pthread_mutex_unlock(&board->lock);
	return done;
}

static uint64_t known_until(const struct board *board)
{
	return board->has_ended ? board->time : MAX(board->time, monotonic_ns() - LAG_NS);
}

bool board_has_begun(struct board *board)
{
	bool has_begun;

	pthread_mutex_lock(&board->lock);
	has_begun = board->start;
	pthread_mutex_unlock(&board->lock);
	return has_begun;
}

void board_reset(struct board *board)
{
	pthread_mutex_lock(&board->lock);
	drop_batches(board, UINT64_MAX);
	vec_each (entry, &board->entries)
		(*entry)->row.shares[PERIOD_ALL] = (struct share){};
	board->sums[PERIOD_ALL] = (struct top_sums){};
	board->start = known_until(board);
	pthread_mutex_unlock(&board->lock);
}

static bool copy_rows(const struct board *board, struct top_snapshot *out)
{
	vec_each (entry, &board->entries) {
		struct top_row row = (*entry)->row;

		if (!row.shares[PERIOD_ALL].total)
			continue;
		row.name = arena_string(&out->arena, row.name);
		row.home = arena_string(&out->arena, row.home);
		row.unit = arena_string(&out->arena, row.unit);
		if (!row.name || !row.home || !row.unit || !vec_push(&out->rows, row))
			return false;
	}
	return true;
}

static bool copy_texts(const struct board *board, struct top_snapshot *out)
{
	for (struct cursor in = cursor_over(board->notes.at, board->notes.len); in.left;) {
		const char *note = arena_string(&out->arena, cursor_c_string(&in));

		if (!note || !vec_push(&out->notes, note))
			return false;
	}
	out->event = arena_string(&out->arena, buffer_text(&board->event));
	return out->event;
}

bool board_snapshot(struct board *board, struct top_snapshot *out)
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
