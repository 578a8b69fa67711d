/* How a hit's fields get into a block, and what else it may do: triggers, counters and stacks. */
#include <errno.h>
#include <linux/perf_event.h>
#include <math.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <wchar.h>

#include "format/mark_batch.h"
#include "format/mark_format.h"
#include "marker/blocks.h"
#include "marker/layout.h"

/* What the library keeps in a struct tr_hit. */
struct __attribute__((may_alias)) open_hit {
	struct level *level;
	const struct hit_layout *layout;
	int error; /* errno when it began */
};

_Static_assert(sizeof(struct open_hit) <= sizeof(((struct tr_hit *)0)->own), "it fits a hit");

/* The registers that the program's function will have when the library returns to it. */
struct caller_frame {
	const void *pc, *sp, *fp;
};

/* For use in a function that the program calls. The unwinder knows only these machines. */
#if defined(__x86_64__) || defined(__i386__) || defined(__aarch64__)
#define THIS_CALLER                                                                                \
	((struct caller_frame){ .pc = __builtin_return_address(0),                                 \
				.sp = __builtin_dwarf_cfa(),                                       \
				.fp = *(void **)__builtin_frame_address(0) })
#else
#define THIS_CALLER ((struct caller_frame){ .pc = NULL })
#endif

union argument {
	long long integer;
	double real;
	long double wide;
	const void *pointer;
};

static unsigned char *put_text_head(unsigned char *head, size_t len, uint32_t flags)
{
	uint32_t word = len | flags;

	memcpy(head, &word, sizeof(word));
	return head + sizeof(word) + roundup(len, 4);
}

static unsigned char *put_string(unsigned char *at, const char *text, size_t limit)
{
	size_t len = text ? strnlen(text, MIN(limit, TR_MARK_STRING_MAX + 1)) : 0;
	uint32_t flags = text ? 0 : MARK_STRING_NULL;

	if (len > TR_MARK_STRING_MAX) {
		flags = MARK_STRING_CUT;
		/* Not in the middle of a UTF-8 character. */
		for (len--; len > TR_MARK_STRING_MAX - 3 && (text[len] & 0xc0) == 0x80;)
			len--;
	}
	if (len)
		memcpy(at + sizeof(uint32_t), text, len);
	return put_text_head(at, len, flags);
}

/* As UTF-8. The limit is in bytes, as printf's precision is. */
static unsigned char *put_wide_string(unsigned char *at, const wchar_t *text, size_t limit)
{
	unsigned char *to = at + sizeof(uint32_t);
	size_t len = 0;

	for (; text && len < limit && *text; text++) {
		unsigned char bytes[4];
		size_t size = utf8_encode(*text, bytes);

		if (len + size > limit)
			break;
		if (len + size > TR_MARK_STRING_MAX)
			return put_text_head(at, len, MARK_STRING_CUT);
		memcpy(to + len, bytes, size);
		len += size;
	}
	return put_text_head(at, len, text ? 0 : MARK_STRING_NULL);
}

static unsigned char *put_long_double(unsigned char *at, long double value)
{
	struct mark_wide wide = { .flags = signbit(value) ? MARK_WIDE_NEGATIVE : 0 };
	int exponent;

	if (isfinite(value)) {
		value = frexpl(wide.flags ? -value : value, &exponent);
		wide.exponent = exponent;
		for (size_t i = 0; i < ARRAY_SIZE(wide.fraction); i++) {
			value *= 0x1p32L;
			wide.fraction[i] = (uint32_t)value;
			value -= wide.fraction[i];
		}
	} else {
		wide.flags |= isnan(value) ? MARK_WIDE_NAN : MARK_WIDE_INFINITE;
	}
	return mempcpy(at, &wide, sizeof(wide));
}

static inline unsigned char *put_integer(unsigned char *at, long long value, size_t size)
{
	int32_t narrow = (int32_t)value;

	if (size == sizeof(narrow))
		memcpy(at, &narrow, sizeof(narrow));
	else
		memcpy(at, &value, sizeof(value));
	return at + size;
}

static inline __attribute__((always_inline)) void emit_plain(const struct hit_layout *layout,
							     va_list *arguments)
{
	uint64_t now;
	struct level *level = level_enter(layout->id, layout->size, &now);
	unsigned char *at;

	if (!level)
		return;
	at = put_head(level->at, layout->id, layout->size, now);
	for (const uint8_t *take = layout->takes; *take; take++) {
		if (*take == TAKE_INT) {
			at = put_integer(at, va_arg(*arguments, int), sizeof(int));
		} else if (*take == TAKE_DOUBLE) {
			memcpy(at, &(double){ va_arg(*arguments, double) }, sizeof(double));
			at += sizeof(double);
		} else if (*take == TAKE_LONG_LONG) {
			at = put_integer(at, va_arg(*arguments, long long), sizeof(long long));
		} else { /* a pointer is passed as a long is */
			at = put_integer(at, va_arg(*arguments, long), sizeof(long));
		}
	}
	level_commit(level, at);
}

static void take_argument(enum take take, va_list *arguments, union argument *argument)
{
	if (take == TAKE_INT)
		argument->integer = va_arg(*arguments, int); /* NOLINT(bugprone-branch-clone) */
	else if (take == TAKE_LONG || take == TAKE_POINTER)
		argument->integer = va_arg(*arguments, long);
	else if (take == TAKE_LONG_LONG)
		argument->integer = va_arg(*arguments, long long);
	else if (take == TAKE_DOUBLE)
		argument->real = va_arg(*arguments, double);
	else if (take == TAKE_LONG_DOUBLE)
		argument->wide = va_arg(*arguments, long double);
	else
		argument->pointer = va_arg(*arguments, const void *);
}

static unsigned char *put_argument(unsigned char *at, const struct hit_layout *layout,
				   const union argument *arguments, size_t index)
{
	union argument argument = arguments[index];
	int limit = layout->limits[index];
	char type = layout->types[index];

	if (type == TYPE_STRING) {
		/* A negative precision is none, and as a size it is as good as none. */
		size_t most = limit < 0			 ? (size_t)arguments[-1 - limit].integer :
			      limit > TR_MARK_STRING_MAX ? SIZE_MAX :
							   (size_t)limit;

		return layout->takes[index] == TAKE_STRING ?
			       put_string(at, argument.pointer, most) :
			       put_wide_string(at, argument.pointer, most);
	}
	if (type == TYPE_WIDE)
		return put_long_double(at, argument.wide);
	if (type == TYPE_DOUBLE)
		return mempcpy(at, &argument.real, sizeof(double));
	return put_integer(at, argument.integer, type == TYPE_INT32 || type == TYPE_UINT32 ? 4 : 8);
}

#define SMALLEST_PAGE 4096
#define UNREADABLE UINT64_MAX

/* Fires the marker's trigger if it is one, and tells whether the hit is to be recorded. */
static bool passes_triggers(const struct hit_layout *layout)
{
	uint32_t *is_stopped = &tr__session.memory->is_stopped;
	unsigned trigger = layout->actions & (MARK_STARTS | MARK_STOPS);

	/* Where probes are triggers too, the recorder does the judging. */
	if (!(tr__session.flags & MARK_HAS_TRIGGERS))
		return true;
	if (!trigger)
		return !__atomic_load_n(is_stopped, __ATOMIC_RELAXED);
	__atomic_store_n(is_stopped, trigger == MARK_STOPS, __ATOMIC_RELAXED);
	return true;
}

/* The kernel keeps these for each thread anyway, and tells them without any privilege. */
static bool read_kept(uint32_t config, uint64_t *value)
{
	struct timespec time;
	struct rusage usage;

	if (config == PERF_COUNT_SW_CPU_CLOCK || config == PERF_COUNT_SW_TASK_CLOCK) {
		clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
		*value = (uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_nsec;
		return true;
	}
	if (getrusage(RUSAGE_THREAD, &usage) != 0)
		return false;
	if (config == PERF_COUNT_SW_PAGE_FAULTS)
		*value = usage.ru_minflt + usage.ru_majflt;
	else if (config == PERF_COUNT_SW_PAGE_FAULTS_MIN || config == PERF_COUNT_SW_PAGE_FAULTS_MAJ)
		*value =
			config == PERF_COUNT_SW_PAGE_FAULTS_MIN ? usage.ru_minflt : usage.ru_majflt;
	else if (config == PERF_COUNT_SW_CONTEXT_SWITCHES)
		*value = usage.ru_nvcsw + usage.ru_nivcsw;
	else
		return false;
	return true;
}

static int open_counter(struct mark_counter what)
{
	struct perf_event_attr attr = {
		.type = what.type, .size = sizeof(attr), .config = what.config, .exclude_hv = 1
	};
	long fd = syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);

	attr.exclude_kernel = 1;
	return (int)(fd >= 0 ?
			     fd :
			     syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC));
}

/* Others are opened on the thread's first hit, and count from then. */
static uint64_t read_counter(struct mark_counter what)
{
	uint64_t value;

	if (what.type == PERF_TYPE_SOFTWARE && read_kept(what.config, &value))
		return value;
	for (size_t i = 0; i < MARK_MAX_COUNTERS; i++) {
		struct open_counter *counter = &tr__thread.counters[i];

		if (!counter->fd_plus_1)
			*counter = (struct open_counter){ .what = what,
							  .fd_plus_1 = open_counter(what) + 1 };
		if (counter->what.type == what.type && counter->what.config == what.config)
			return syscall(SYS_read, counter->fd_plus_1 - 1, &value, sizeof(value)) ==
					       sizeof(value) ?
				       value :
				       UNREADABLE;
	}
	return UNREADABLE;
}

static unsigned char *put_counters(unsigned char *at, const struct mark_rule *rule)
{
	for (uint32_t i = 0; i < MIN(rule->counter_count, MARK_MAX_COUNTERS); i++)
		at = mempcpy(at, &(uint64_t){ read_counter(rule->counters[i]) }, sizeof(uint64_t));
	return at;
}

/* Only the kernel can tell safely where a stack ends: it stops at what it cannot read. */
static size_t copy_stack(void *to, const char *from)
{
	struct iovec parts[MARK_STACK_BYTES / SMALLEST_PAGE + 1];
	size_t count = 0;
	ssize_t copied;

	for (size_t done = 0; done < MARK_STACK_BYTES; done += parts[count++].iov_len)
		parts[count] = (struct iovec){
			.iov_base = (void *)(from + done),
			.iov_len = MIN(SMALLEST_PAGE - (uintptr_t)(from + done) % SMALLEST_PAGE,
				       MARK_STACK_BYTES - done)
		};
	copied = process_vm_readv((pid_t)syscall(SYS_gettid),
				  &(struct iovec){ .iov_base = to, .iov_len = MARK_STACK_BYTES }, 1,
				  parts, count, 0);
	return copied < 0 ? 0 : copied & ~3;
}

static void split(uint32_t halves[2], const void *address)
{
	halves[0] = (uintptr_t)address;
	halves[1] = (uint64_t)(uintptr_t)address >> 32;
}

static unsigned char *put_stack(unsigned char *at, uint32_t time_low, struct caller_frame caller)
{
	struct mark_stack stack = { .word_size = sizeof(void *) };
	size_t size = sizeof(struct mark_head) + sizeof(stack);

	if (!caller.pc)
		return at;
	split(stack.pc, caller.pc);
	split(stack.sp, caller.sp);
	split(stack.fp, caller.fp);
	size += copy_stack(at + size, caller.sp);
	memcpy(put_head(at, MARK_ID_STACK, size, time_low), &stack, sizeof(stack));
	return at + size;
}

static inline bool begin_hit(const struct hit_layout *layout, struct tr_hit *hit)
{
	struct open_hit *open = (struct open_hit *)hit->own;
	uint64_t now;

	if (!layout->is_plain) {
		open->error = errno;
		if (!passes_triggers(layout)) {
			char kind = session_definition(layout->id)->text[0];

			if (kind == 'b' || kind == 'e')
				note_gap();
			return false;
		}
	}
	open->layout = layout;
	open->level = level_enter(layout->id, layout->size, &now);
	if (!open->level)
		return false;
	hit->at = put_head(open->level->at, layout->id, layout->size, now);
	hit->types = layout->types;
	return true;
}

/* Adds the fields that are the library's to fill, and corrects the size. */
static void finish_hit(const struct open_hit *open, unsigned char *at, struct caller_frame caller)
{
	const struct hit_layout *layout = open->layout;
	unsigned char *start = open->level->at;
	struct mark_head head;
	int saved = errno;

	if (layout->has_errno)
		at = put_integer(at, open->error, sizeof(int));
	if (layout->counter_rule)
		at = put_counters(at, layout_counters(layout));
	memcpy(&head, start, sizeof(head));
	put_head(start, head.id, at - start, head.time_low);
	if (layout->actions & MARK_TAKES_STACK)
		at = put_stack(at, head.time_low, caller);
	level_commit(open->level, at);
	errno = saved;
}

static __attribute__((noinline)) void emit_general(const struct hit_layout *layout, va_list *list,
						   struct caller_frame caller)
{
	union argument arguments[MARK_MAX_ARGUMENTS];
	struct tr_hit hit;
	size_t count = 0;

	if (!begin_hit(layout, &hit))
		return;
	for (; layout->takes[count]; count++)
		take_argument(layout->takes[count], list, &arguments[count]);
	for (size_t i = 0; i < count; i++)
		hit.at = put_argument(hit.at, layout, arguments, i);
	finish_hit((struct open_hit *)hit.own, hit.at, caller);
}

void tr__emit(struct tr_marker *marker, ...)
{
	struct hit_layout spare;
	const struct hit_layout *layout = layout_of(marker, &spare);
	va_list arguments;

	if (!layout)
		return;
	va_start(arguments, marker);
	if (__builtin_expect(layout->is_plain, true))
		emit_plain(layout, &arguments);
	else
		emit_general(layout, &arguments, THIS_CALLER);
	va_end(arguments);
}

void tr_mark_emit(struct tr_marker *marker, ...) __attribute__((alias("tr__emit")));

void tr_mark_vemit(struct tr_marker *marker, va_list arguments)
{
	struct hit_layout spare;
	const struct hit_layout *layout = layout_of(marker, &spare);
	va_list copy;

	if (!layout)
		return;
	va_copy(copy, arguments);
	if (layout->is_plain)
		emit_plain(layout, &copy);
	else
		emit_general(layout, &copy, THIS_CALLER);
	va_end(copy);
}

int tr__reserve(struct tr_marker *marker, struct tr_hit *hit)
{
	const struct hit_layout *layout = layout_of(marker, (struct hit_layout *)hit->spare);

	return layout && begin_hit(layout, hit);
}

void tr_put_string(struct tr_hit *hit, const char *text, size_t size)
{
	if (*hit->types != TYPE_STRING) {
		hit->types = "!";
		return;
	}
	hit->at = put_string(hit->at, text, size);
	hit->types++;
}

void tr_mark_commit(struct tr_hit *hit)
{
	const struct open_hit *open = (struct open_hit *)hit->own;

	if (__builtin_expect(*hit->types, false)) {
		count_lost(open->layout->id);
		level_leave();
	} else if (__builtin_expect(open->layout->is_plain, true)) {
		level_commit(open->level, hit->at);
	} else {
		finish_hit(open, hit->at, THIS_CALLER);
	}
}
