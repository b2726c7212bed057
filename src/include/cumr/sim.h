/* Controls for the simulator, which stands in for the CUDA driver in tests.
 *
 * None of these functions selects the simulator: use cumr_backend_select for that. Those that
 * return a status fail with CUMR_ERROR_NOT_SUPPORTED on the CUDA back end. See
 * docs/simulator.md. */
#ifndef CUMR_SIM_H
#define CUMR_SIM_H

#include <cumr/device.h>

/* The simulated machine, for cumr_sim_configure. */
typedef struct cumr_sim_options {
    size_t struct_size;
    size_t memory; /* The bytes on each device, at first 80 GiB. */
    int devices;   /* The number of devices, from 1 to 16, at first 1. */
} cumr_sim_options;

/* Changes the simulated machine. It may be called at any time. A field that is left at 0 keeps its
 * value. */
CUMR_API cumr_status cumr_sim_configure(const cumr_sim_options *options);

/* Holds back the work that is queued on a stream from now on, as a long kernel would. `device` says
 * whose default stream NULL stands for.
 *
 * A thread that waits for the stream blocks until cumr_sim_resume. If the process has no other
 * thread, or none resumes the stream within two seconds, the simulator resumes it and counts a
 * stall. */
CUMR_API cumr_status cumr_sim_hold(int device, cumr_cuda_stream stream);

/* Lets a stream that cumr_sim_hold stopped run its work. */
CUMR_API cumr_status cumr_sim_resume(int device, cumr_cuda_stream stream);

/* Counts the times that a thread waited for a held stream which nobody resumed. A test uses it to
 * show that a call does not block. */
CUMR_API size_t cumr_sim_stalls(void);

/* Makes the nth driver call from now fail, once, with CUDA_ERROR_UNKNOWN. An `n` of 0 cancels
 * that. */
CUMR_API cumr_status cumr_sim_fail_call(size_t n);

/* Acts as a device-side assert does: for the rest of the process, every driver call that needs a
 * working device fails with CUDA_ERROR_ASSERT. */
CUMR_API cumr_status cumr_sim_fail_device(void);

/* Counts the mistakes that the simulator has reported, and that would corrupt memory silently on a
 * GPU: a use after free, a reuse or an unmap while work is pending, or the use of a destroyed
 * stream. */
CUMR_API size_t cumr_sim_violations(void);

#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
CUMR_PER_THREAD_VARIANT(cumr_status, cumr_sim_hold, (int device, cumr_cuda_stream stream),
                        (device, stream))
#define cumr_sim_hold cumr_sim_hold_ptsz
CUMR_PER_THREAD_VARIANT(cumr_status, cumr_sim_resume, (int device, cumr_cuda_stream stream),
                        (device, stream))
#define cumr_sim_resume cumr_sim_resume_ptsz
#endif

#endif
