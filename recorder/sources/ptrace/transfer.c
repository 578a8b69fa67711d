#include "recorder/sources/ptrace/transfer.h"

#include <fcntl.h>
#include <sys/socket.h>

#define MOST_BYTES 0x7ffff000 /* that the kernel moves in one call */
#define MOST_MESSAGES_SENT 1024
#define AIO_EVENT_SIZE 32
#define RING_WAITS 0x01 /* IORING_ENTER_GETEVENTS */
#define NARROW_RECVMMSG_TIME64 417

/* In words, of struct mmsghdr, which starts with a struct msghdr. */
enum {
	MESSAGE_VECTOR = 2,
	MESSAGE_CONTROL = 4,
	MESSAGE_LENGTH = 7,
	MESSAGE_WORDS = 8
};

static uint64_t socket_flags(const struct thread_call *call)
{
	switch (call->kind) {
	case SYSCALL_RECEIVE_MESSAGE:
	case SYSCALL_SEND_MESSAGE:
		return call->call.args[2];
	case SYSCALL_RECEIVE:
	case SYSCALL_RECEIVE_MESSAGES:
	case SYSCALL_SEND:
		return call->call.args[3];
	default:
		return 0;
	}
}

/* 0 if it cannot be read. */
static uint64_t message_word(const struct thread_call *call, uint64_t message, uint64_t index)
{
	uint64_t value = 0;

	peek(call->tid, message + index * call->word, &value, call->word);
	return value;
}

/* Sets `part` to what is left of the first buffer of a vector that is not yet done. */
static bool seek_vector(const struct thread_call *call, uint64_t vector, uint64_t len,
			uint64_t done, uint64_t part[2])
{
	for (uint64_t i = 0;
	     i < len && peek_pair(call->tid, vector + 2 * i * call->word, call->word, part); i++) {
		if (done < part[1]) {
			part[0] += done;
			part[1] -= done;
			return true;
		}
		done -= part[1];
	}
	return false;
}

static bool seek_message(const struct thread_call *call, uint64_t message, uint64_t done,
			 uint64_t part[2])
{
	return seek_vector(call, message_word(call, message, MESSAGE_VECTOR),
			   message_word(call, message, MESSAGE_VECTOR + 1), done, part);
}

/* A stream may have taken only a part of the last message, and no other may follow that. */
static bool ends_within_message(const struct io_transfer *transfer)
{
	const struct thread_call *call = &transfer->whole;
	uint64_t last = call->call.args[1] + (transfer->done - 1) * MESSAGE_WORDS * call->word;
	uint64_t part[2];

	return call->kind == SYSCALL_SEND_MESSAGES &&
	       seek_message(call, last, (uint32_t)message_word(call, last, MESSAGE_LENGTH), part);
}

/* The kernel writes back what is left of recvmmsg's timeout. */
static bool has_run_out(const struct thread_call *call)
{
	unsigned word = call->call.number == NARROW_RECVMMSG_TIME64 ? 8 : call->word;
	uint64_t left[2];

	return call->kind == SYSCALL_RECEIVE_MESSAGES &&
	       peek_pair(call->tid, call->call.args[4], word, left) && !left[0] && !left[1];
}

/* The completion of a timeout request ends a wait for any number of others. */
static bool ring_has_timed_out(const struct thread_call *call)
{
	AUTO(buffer_free) struct buffer info = {};

	return call->call.args[2] > 1 &&
	       read_file(path_printf("/proc/%d/fdinfo/%d", call->tid, (int)call->call.args[0]).text,
			 &info) &&
	       strstr(buffer_text(&info), "res:-62,"); /* ETIME */
}

/* Calls that do all again, and not just the rest. */
static bool is_repeated(const struct thread_call *call)
{
	return call->kind == SYSCALL_IO_URING ||
	       (call->kind == SYSCALL_RECEIVE && (socket_flags(call) & MSG_PEEK));
}

/* Vectors go on one buffer at a time, so that nothing is written into the program's memory. */
static bool next_buffer(const struct io_transfer *transfer, struct raw_syscall *piece)
{
	static const enum syscall_kind plain[] = { [SYSCALL_READ_VECTOR] = SYSCALL_READ,
						   [SYSCALL_RECEIVE_MESSAGE] = SYSCALL_RECEIVE,
						   [SYSCALL_WRITE_VECTOR] = SYSCALL_WRITE,
						   [SYSCALL_SEND_MESSAGE] = SYSCALL_SEND };
	const struct thread_call *call = &transfer->whole;
	const uint64_t *args = call->call.args;

	*piece = (struct raw_syscall){ .number = call_number(plain[call->kind], call->word),
				       .args = { args[0], [3] = socket_flags(call) } };
	if (call->kind == SYSCALL_READ_VECTOR || call->kind == SYSCALL_WRITE_VECTOR)
		return seek_vector(call, args[1], args[2], transfer->done, &piece->args[1]);
	return seek_message(call, args[1], transfer->done, &piece->args[1]);
}

/* Takes what is done from a count, and returns the count; or NULL if nothing is left. */
static uint64_t *reduce(uint64_t *count, uint64_t done)
{
	if (*count <= done)
		return NULL;
	*count -= done;
	return count;
}

/* Returns the argument that says how much the piece is to do, or NULL if there is no piece. */
static uint64_t *shape_piece(const struct io_transfer *transfer, struct raw_syscall *piece)
{
	const struct thread_call *call = &transfer->whole;
	uint64_t *args = piece->args, done = transfer->done;

	*piece = call->call;
	switch (call->kind) {
	case SYSCALL_READ_VECTOR:
	case SYSCALL_RECEIVE_MESSAGE:
	case SYSCALL_WRITE_VECTOR:
	case SYSCALL_SEND_MESSAGE:
		return next_buffer(transfer, piece) ? &args[2] : NULL;
	case SYSCALL_RECEIVE_MESSAGES:
	case SYSCALL_SEND_MESSAGES:
		args[1] += done * MESSAGE_WORDS * call->word;
		return ends_within_message(transfer) || has_run_out(call) ? NULL :
									    reduce(&args[2], done);
	case SYSCALL_SENDFILE:
		return reduce(&args[3], done);
	case SYSCALL_SPLICE: /* once it has moved something, it does not wait for the pipe */
		args[5] |= SPLICE_F_NONBLOCK;
		return reduce(&args[4], done);
	case SYSCALL_COPY:
		return reduce(&args[4], done);
	case SYSCALL_RANDOM:
		args[0] += done;
		return reduce(&args[1], done);
	case SYSCALL_AIO_EVENTS:
		args[2] -= done;
		args[3] += done * AIO_EVENT_SIZE;
		return reduce(&args[1], done);
	case SYSCALL_IO_URING: /* it tells what it submitted, whatever became of the wait after that
				*/
		if (done != (uint32_t)args[1] || !(args[3] & RING_WAITS) ||
		    ring_has_timed_out(call))
			return NULL;
		args[1] = 0;
		return (uint32_t)args[2] ? &args[2] : NULL;
	default:
		if (is_repeated(call))
			return done < args[2] ? &args[2] : NULL;
		args[1] += done;
		return reduce(&args[2], done);
	}
}

bool transfer_next(struct io_transfer *transfer, struct raw_syscall *piece)
{
	uint64_t *size = transfer->done < transfer->goal ? shape_piece(transfer, piece) : NULL;

	if (!size)
		return false;
	if (!is_repeated(&transfer->whole))
		*size = MIN(*size, transfer->goal - transfer->done);
	transfer->piece_size = *size;
	return true;
}

bool transfer_count(struct io_transfer *transfer, int64_t result)
{
	uint64_t count = MAX(result, 0);

	if (!is_repeated(&transfer->whole))
		transfer->done += count;
	else if (transfer->whole.kind != SYSCALL_IO_URING)
		transfer->done = MAX(transfer->done, count);
	return count >= transfer->piece_size;
}

static uint64_t goal_of_input(const struct thread_call *call)
{
	const struct fd_info *from = &call->descriptor;
	uint64_t flags = socket_flags(call);

	if (from->kind == DESCRIPTOR_ENDLESS)
		return MOST_BYTES;
	if (from->kind == DESCRIPTOR_DATAGRAMS || (flags & (MSG_OOB | MSG_ERRQUEUE | MSG_DONTWAIT)))
		return 0;
	return flags & MSG_WAITALL ? MOST_BYTES : from->least;
}

static uint64_t goal_of(const struct thread_call *call)
{
	enum descriptor_kind kind = call->descriptor.kind;

	switch (call->kind) {
	case SYSCALL_READ:
	case SYSCALL_READ_VECTOR:
	case SYSCALL_RECEIVE:
	case SYSCALL_RECEIVE_MESSAGE:
		return goal_of_input(call);
	case SYSCALL_WRITE:
	case SYSCALL_WRITE_VECTOR:
	case SYSCALL_SEND:
	case SYSCALL_SEND_MESSAGE:
		return kind == DESCRIPTOR_FILE ? 0 : MOST_BYTES;
	case SYSCALL_RECEIVE_MESSAGES:
		return socket_flags(call) & (MSG_WAITFORONE | MSG_DONTWAIT) ? 0 : MOST_BYTES;
	case SYSCALL_SEND_MESSAGES:
		return MOST_MESSAGES_SENT;
	case SYSCALL_SENDFILE: /* into a pipe go only the bytes that fit */
		return kind == DESCRIPTOR_PIPE ? 0 : MOST_BYTES;
	case SYSCALL_SPLICE:
		if (call->is_from_pipe)
			return kind == DESCRIPTOR_PIPE ? 0 : MOST_BYTES;
		return kind == DESCRIPTOR_ENDLESS ? MOST_BYTES : 0;
	default:
		return MOST_BYTES;
	}
}

/* The rest of a message could bring descriptors, which a plain receive would drop. */
static bool needs_whole_message(const struct thread_call *call)
{
	return call->kind == SYSCALL_RECEIVE_MESSAGE &&
	       ((socket_flags(call) & MSG_PEEK) ||
		(call->descriptor.is_unix &&
		 message_word(call, call->call.args[1], MESSAGE_CONTROL)));
}

enum transfer_state transfer_begin(struct io_transfer *transfer, const struct thread_call *call,
				   struct raw_syscall *piece)
{
	struct thread_call *whole = &transfer->whole;

	*transfer = (struct io_transfer){ .whole = *call,
					  .done = call->call.result,
					  .goal = MOST_BYTES };
	if (!transfer->done && call->kind != SYSCALL_IO_URING)
		return TRANSFER_COMPLETE;
	if (ends_within_message(transfer))
		return TRANSFER_UNCERTAIN;
	/* Most calls have done all that they were asked to, and that is cheap to find out. */
	if (!transfer_next(transfer, piece))
		return TRANSFER_COMPLETE;
	call_inspect(whole);
	transfer->goal = goal_of(whole);
	if (transfer_next(transfer, piece))
		return needs_whole_message(whole) ? TRANSFER_UNCERTAIN : TRANSFER_CUT;
	return whole->descriptor.kind == DESCRIPTOR_DRIVER ? TRANSFER_UNCERTAIN : TRANSFER_COMPLETE;
}
