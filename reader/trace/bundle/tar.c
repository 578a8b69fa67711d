#include "reader/trace/bundle/tar.h"

#include "base/io.h"

bool tar_load(struct tar *tar, struct error *err)
{
	static const char *const names[] = { TAR_FUNCTIONS(LIBRARY_NAME) NULL };

	return library_load("libarchive.so.13", names, tar, err) ||
	       fail_within(err, "bundles need libarchive");
}

void tar_free(struct tar *tar)
{
	if (tar->archive)
		tar->archive_free(tar->archive);
	tar->archive = NULL;
}

bool tar_fail(const struct tar *tar, struct error *err)
{
	const char *text = tar->archive_error_string(tar->archive) ?: "the archive is damaged";
	int error = tar->archive_errno(tar->archive);

	if (error > 0 && starts_with(text, "Write error"))
		text = strerror(error);
	return fail(err, "%s", text);
}

struct tar_stream *tar_stream_new(int fd)
{
	struct tar_stream *stream = calloc(1, sizeof(*stream));
	char head[sizeof(ZSTD_HEAD)] = "";

	if (!stream)
		return NULL;
	stream->fd = fd;
	lseek(fd, 0, SEEK_SET);
	if (!read_at(fd, head, strlen(ZSTD_HEAD), 0) || !streq(head, ZSTD_HEAD))
		return stream;
	stream->zstd = ZSTD_createDCtx();
	if (stream->zstd)
		return stream;
	free(stream);
	return NULL;
}

void tar_stream_free(struct tar_stream *stream)
{
	if (stream)
		ZSTD_freeDCtx(stream->zstd);
	free(stream);
}

static ssize_t refill(struct tar_stream *stream)
{
	ssize_t got = read_full(stream->fd, stream->stored, sizeof(stream->stored));

	/* No compressor leaves so many zeros. */
	if (stream->zstd && got == sizeof(stream->stored) && is_all_zero(stream->stored, got))
		got = -1;
	stream->in = (ZSTD_inBuffer){ .src = stream->stored, .size = MAX(got, 0) };
	return got;
}

ssize_t tar_stream_next(struct tar_stream *stream, const void **bytes)
{
	ZSTD_outBuffer out = { .dst = stream->expanded, .size = sizeof(stream->expanded) };

	*bytes = stream->zstd ? stream->expanded : stream->stored;
	if (!stream->zstd)
		return refill(stream);
	while (!out.pos) {
		ssize_t got = stream->in.pos < stream->in.size ? 1 : refill(stream);
		size_t wanted;

		if (got <= 0 && !stream->is_in_frame)
			return got;
		/* With no more input, it may still have output in store. */
		wanted = ZSTD_decompressStream(stream->zstd, &out, &stream->in);
		if (ZSTD_isError(wanted) || (got <= 0 && !out.pos))
			return -1;
		stream->is_in_frame = wanted;
	}
	return (ssize_t)out.pos;
}
