"""For `Backend.driver_variables`: those of the ICD loaders, and of the drivers that are known to read any."""

VARIABLES = (
    *("OCL_*", "OPENCL_*"),
    *("POCL_*", "OCLGRIND_*", "CLVK_*"),
    *("RUSTICL_*", "MESA_*", "GALLIUM_*", "LP_*"),
    *("CL_CONFIG_*", "DPCPP_CPU_*", "IGC_*", "ZE_*"),
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_*", "CUDA_CACHE_*", "CUDA_LAUNCH_BLOCKING"),
    *("GPU_*", "HSA_*", "AMD_*", "ROCR_*"),
)
