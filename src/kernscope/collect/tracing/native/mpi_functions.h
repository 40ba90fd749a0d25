/* The MPI functions that are recorded: a name, what is done with a call, and a letter an argument.
 *
 *   b n t   a buffer, its count and its type    B N T   the same, where there are two, to receive
 *   v d w   counts, displacements and types,    V D W   the same, to receive
 *           one for each rank
 *   p g     the destination or root, and tag    P G     the source, and its tag
 *   c o     the communicator, and a new one     s       a status, or one for each request
 *   r       a request, or `n` of them           f       the flag that says whether a poll succeeded
 *   i       which request completed             k K     how many requests completed, and which
 *
 * LARGE ones have a twin in MPI 4, named with `_c`, whose counts are of 64 bits.
 */
#pragma once

#define MPI_FUNCTIONS(PLAIN, LARGE)                                                                \
  PLAIN(Init, INIT, "")                                                                            \
  PLAIN(Init_thread, INIT, "")                                                                     \
  PLAIN(Finalize, FINALIZE, "")                                                                    \
  LARGE(Send, TRANSFER, "bntpgc")                                                                  \
  LARGE(Bsend, TRANSFER, "bntpgc")                                                                 \
  LARGE(Rsend, TRANSFER, "bntpgc")                                                                 \
  LARGE(Ssend, TRANSFER, "bntpgc")                                                                 \
  LARGE(Recv, TRANSFER, "bntPGcs")                                                                 \
  LARGE(Sendrecv, TRANSFER, "bntpgBNTPGcs")                                                        \
  LARGE(Sendrecv_replace, TRANSFER, "bntpgPGcs")                                                   \
  LARGE(Isend, TRANSFER, "bntpgcr")                                                                \
  LARGE(Ibsend, TRANSFER, "bntpgcr")                                                               \
  LARGE(Irsend, TRANSFER, "bntpgcr")                                                               \
  LARGE(Issend, TRANSFER, "bntpgcr")                                                               \
  LARGE(Irecv, TRANSFER, "bntPGcr")                                                                \
  LARGE(Send_init, PERSIST, "bntpgcr")                                                             \
  LARGE(Bsend_init, PERSIST, "bntpgcr")                                                            \
  LARGE(Rsend_init, PERSIST, "bntpgcr")                                                            \
  LARGE(Ssend_init, PERSIST, "bntpgcr")                                                            \
  LARGE(Recv_init, PERSIST, "bntPGcr")                                                             \
  PLAIN(Start, START, "r")                                                                         \
  PLAIN(Startall, START, "nr")                                                                     \
  PLAIN(Probe, PROBE, "PGcs")                                                                      \
  PLAIN(Iprobe, PROBE, "PGcfs")                                                                    \
  PLAIN(Mprobe, CLAIM, "PGc.s")                                                                    \
  PLAIN(Improbe, CLAIM, "PGcf.s")                                                                  \
  LARGE(Mrecv, TIME, "bnt.s")                                                                      \
  LARGE(Imrecv, TIME, "bnt")                                                                       \
  PLAIN(Wait, COMPLETE, "rs")                                                                      \
  PLAIN(Waitall, COMPLETE, "nrs")                                                                  \
  PLAIN(Waitany, COMPLETE, "nris")                                                                 \
  PLAIN(Waitsome, COMPLETE, "nrkKs")                                                               \
  PLAIN(Test, COMPLETE, "rfs")                                                                     \
  PLAIN(Testall, COMPLETE, "nrfs")                                                                 \
  PLAIN(Testany, COMPLETE, "nrifs")                                                                \
  PLAIN(Testsome, COMPLETE, "nrkKs")                                                               \
  PLAIN(Cancel, TIME, "")                                                                          \
  PLAIN(Request_free, FREE_REQUEST, "r")                                                           \
  PLAIN(Barrier, ALL_TO_ALL, "c")                                                                  \
  PLAIN(Ibarrier, ALL_TO_ALL, "cr")                                                                \
  LARGE(Bcast, FROM_ROOT, "bntpc")                                                                 \
  LARGE(Ibcast, FROM_ROOT, "bntpcr")                                                               \
  LARGE(Scatter, FROM_ROOT, "BNTbntpc")                                                            \
  LARGE(Iscatter, FROM_ROOT, "BNTbntpcr")                                                          \
  LARGE(Scatterv, FROM_ROOT, "BVDTbntpc")                                                          \
  PLAIN(Iscatterv, FROM_ROOT, "BVDTbntpcr")                                                        \
  LARGE(Gather, TO_ROOT, "bntBNTpc")                                                               \
  LARGE(Igather, TO_ROOT, "bntBNTpcr")                                                             \
  LARGE(Gatherv, TO_ROOT, "bntBVDTpc")                                                             \
  PLAIN(Igatherv, TO_ROOT, "bntBVDTpcr")                                                           \
  LARGE(Reduce, TO_ROOT, "..nt.pc")                                                                \
  LARGE(Ireduce, TO_ROOT, "..nt.pcr")                                                              \
  LARGE(Allreduce, ALL_TO_ALL, "..nt.c")                                                           \
  LARGE(Iallreduce, ALL_TO_ALL, "..nt.cr")                                                         \
  LARGE(Allgather, ALL_TO_ALL, "bntBNTc")                                                          \
  LARGE(Iallgather, ALL_TO_ALL, "bntBNTcr")                                                        \
  LARGE(Allgatherv, ALL_TO_ALL, "bntBVDTc")                                                        \
  PLAIN(Iallgatherv, ALL_TO_ALL, "bntBVDTcr")                                                      \
  LARGE(Alltoall, EXCHANGE, "bntBNTc")                                                             \
  LARGE(Ialltoall, EXCHANGE, "bntBNTcr")                                                           \
  LARGE(Alltoallv, EXCHANGE, "bvdtBVDTc")                                                          \
  PLAIN(Ialltoallv, EXCHANGE, "bvdtBVDTcr")                                                        \
  LARGE(Alltoallw, EXCHANGE, "bvdwBVDWc")                                                          \
  PLAIN(Ialltoallw, EXCHANGE, "bvdwBVDWcr")                                                        \
  LARGE(Reduce_scatter, SHARE_OUT, "..vt.c")                                                       \
  PLAIN(Ireduce_scatter, SHARE_OUT, "..vt.cr")                                                     \
  LARGE(Reduce_scatter_block, SHARE_OUT, "..nt.c")                                                 \
  LARGE(Ireduce_scatter_block, SHARE_OUT, "..nt.cr")                                               \
  LARGE(Scan, SCAN, "..nt.c")                                                                      \
  LARGE(Iscan, SCAN, "..nt.cr")                                                                    \
  LARGE(Exscan, SCAN, "..nt.c")                                                                    \
  LARGE(Iexscan, SCAN, "..nt.cr")                                                                  \
  PLAIN(Neighbor_allgather, TIME, "")                                                              \
  PLAIN(Neighbor_allgatherv, TIME, "")                                                             \
  PLAIN(Neighbor_alltoall, TIME, "")                                                               \
  PLAIN(Neighbor_alltoallv, TIME, "")                                                              \
  PLAIN(Neighbor_alltoallw, TIME, "")                                                              \
  PLAIN(Comm_dup, DERIVE, "co")                                                                    \
  PLAIN(Comm_dup_with_info, DERIVE, "c.o")                                                         \
  PLAIN(Comm_idup, DERIVE, "cor")                                                                  \
  PLAIN(Comm_create, DERIVE, "c.o")                                                                \
  PLAIN(Comm_split, DERIVE, "c..o")                                                                \
  PLAIN(Comm_split_type, DERIVE, "c...o")                                                          \
  PLAIN(Cart_create, DERIVE, "c....o")                                                             \
  PLAIN(Cart_sub, DERIVE, "c.o")                                                                   \
  PLAIN(Graph_create, DERIVE, "c....o")                                                            \
  PLAIN(Dist_graph_create, DERIVE, "c.......o")                                                    \
  PLAIN(Dist_graph_create_adjacent, DERIVE, "c........o")                                          \
  PLAIN(Intercomm_merge, DERIVE, "c.o")                                                            \
  PLAIN(Comm_create_group, ASSEMBLE, "..go")                                                       \
  PLAIN(Intercomm_create, ASSEMBLE, ".....o")                                                      \
  PLAIN(Comm_free, FREE_COMMUNICATOR, "o")                                                         \
  PLAIN(Comm_disconnect, FREE_COMMUNICATOR, "o")                                                   \
  LARGE(Put, TIME, "bnt..N")                                                                       \
  LARGE(Get, TIME, "bnt..N")                                                                       \
  LARGE(Accumulate, TIME, "bnt..N")                                                                \
  LARGE(Rput, TIME, "bnt..N")                                                                      \
  LARGE(Rget, TIME, "bnt..N")                                                                      \
  LARGE(Raccumulate, TIME, "bnt..N")                                                               \
  LARGE(Get_accumulate, TIME, ".N.bnt")                                                            \
  PLAIN(Fetch_and_op, TIME, "")                                                                    \
  PLAIN(Compare_and_swap, TIME, "")                                                                \
  LARGE(Win_create, TIME, "..N")                                                                   \
  LARGE(Win_allocate, TIME, ".N")                                                                  \
  LARGE(Win_allocate_shared, TIME, ".N")                                                           \
  PLAIN(Win_create_dynamic, TIME, "")                                                              \
  PLAIN(Win_free, TIME, "")                                                                        \
  PLAIN(Win_fence, TIME, "")                                                                       \
  PLAIN(Win_post, TIME, "")                                                                        \
  PLAIN(Win_start, TIME, "")                                                                       \
  PLAIN(Win_complete, TIME, "")                                                                    \
  PLAIN(Win_wait, TIME, "")                                                                        \
  PLAIN(Win_lock, TIME, "")                                                                        \
  PLAIN(Win_lock_all, TIME, "")                                                                    \
  PLAIN(Win_unlock, TIME, "")                                                                      \
  PLAIN(Win_unlock_all, TIME, "")                                                                  \
  PLAIN(Win_flush, TIME, "")                                                                       \
  PLAIN(Win_flush_all, TIME, "")                                                                   \
  PLAIN(Win_flush_local, TIME, "")                                                                 \
  PLAIN(Win_flush_local_all, TIME, "")                                                             \
  PLAIN(File_open, TIME, "")                                                                       \
  PLAIN(File_close, TIME, "")                                                                      \
  PLAIN(File_sync, TIME, "")                                                                       \
  PLAIN(File_set_view, TIME, "")                                                                   \
  LARGE(File_read, TIME, ".bnt")                                                                   \
  LARGE(File_read_all, TIME, ".bnt")                                                               \
  LARGE(File_read_shared, TIME, ".bnt")                                                            \
  LARGE(File_read_ordered, TIME, ".bnt")                                                           \
  LARGE(File_read_at, TIME, "..bnt")                                                               \
  LARGE(File_read_at_all, TIME, "..bnt")                                                           \
  LARGE(File_iread_at, TIME, "..bnt")                                                              \
  LARGE(File_write, TIME, ".bnt")                                                                  \
  LARGE(File_write_all, TIME, ".bnt")                                                              \
  LARGE(File_write_shared, TIME, ".bnt")                                                           \
  LARGE(File_write_ordered, TIME, ".bnt")                                                          \
  LARGE(File_write_at, TIME, "..bnt")                                                              \
  LARGE(File_write_at_all, TIME, "..bnt")                                                          \
  LARGE(File_iwrite_at, TIME, "..bnt")
