#include "dso/store/store.h"

#include <inttypes.h>

#include "base/caller.h"
#include "dso/elf/hash.h"

#define SEAL_LIFE_S (24 * 3600)

static struct path seal_text(const struct stamp *stamp, int64_t hashed_at)
{
	struct cookie version = hash_bytes(stamp, sizeof(*stamp));

	return path_printf("%" PRId64 ",%.8s,%.16s", hashed_at, boot_id().text,
			   cookie_hex(&version).text);
}

/* When this very version of the copy was found sound, or 0 if no valid seal tells. */
static int64_t sealed_at(const struct store *store, const struct cookie *content,
			 const struct stamp *stamp)
{
	int64_t hashed_at, now = time(NULL);
	struct path note;

	if (!store_read_note(store, "seals", content, &note))
		return 0;
	hashed_at = strtoll(note.text, NULL, 10);
	if (hashed_at > now || hashed_at < now - SEAL_LIFE_S)
		return 0;
	return streq(note.text, seal_text(stamp, hashed_at).text) ? hashed_at : 0;
}

bool store_verify(const struct store *store, const struct cookie *content, int fd, bool afresh)
{
	struct cookie found;
	struct stamp stamp;
	bool is_settled;

	if (!stamp_take(fd, &stamp))
		return false;
	if (!afresh && sealed_at(store, content, &stamp))
		return true;
	is_settled = stamp_is_settled(&stamp);
	if (!hash_content(fd, &found) || !cookie_equal(&found, content)) {
		store_write_note(store, "seals", content, NULL);
		return false;
	}
	if (is_settled)
		store_write_note(store, "seals", content, seal_text(&stamp, time(NULL)).text);
	return true;
}

/* The mtime is set a tick back, so that a write changes it however soon it follows. */
static void touch(const struct store *store, const struct cookie *content, int fd,
		  struct stamp stamp, int64_t hashed_at)
{
	AS_CALLER_IF(store->is_callers);
	uint64_t ns = clock_ns(CLOCK_REALTIME) - stamp_tick_ns(&stamp);
	struct timespec used = { .tv_sec = (time_t)(ns / NS_PER_SECOND),
				 .tv_nsec = (long)(ns % NS_PER_SECOND) };

	if (futimens(fd, (struct timespec[]){ used, used }) == 0 && hashed_at &&
	    stamp_take(fd, &stamp))
		store_write_note(store, "seals", content, seal_text(&stamp, hashed_at).text);
}

void store_touch(const struct store *store, const struct cookie *content, int fd)
{
	struct stamp stamp;

	if (stamp_take(fd, &stamp))
		touch(store, content, fd, stamp, sealed_at(store, content, &stamp));
}

void store_seal_new(const struct store *store, const struct cookie *content, int fd)
{
	struct stamp stamp;

	if (stamp_take(fd, &stamp))
		touch(store, content, fd, stamp, time(NULL));
}
