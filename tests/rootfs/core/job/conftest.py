from tests.support.jobs import shared_job_root as shared_job_root
