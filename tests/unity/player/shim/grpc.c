/* Grpc.Core 1.10 calls one function that the native library of gRPC 1.23 no longer has. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

int grpcsharp_batch_context_recv_message_next_slice_peek(void *context, size_t *length, uint8_t **slice);

void grpcsharp_batch_context_recv_message_to_buffer(void *context, char *buffer, size_t size)
{
    size_t used = 0, length;
    uint8_t *slice;
    while (grpcsharp_batch_context_recv_message_next_slice_peek(context, &length, &slice)
           && used + length <= size) {
        memcpy(buffer + used, slice, length);
        used += length;
    }
}
