from django.core.exceptions import BadRequest
from django.forms import modelform_factory
from django.http import Http404, HttpRequest, JsonResponse
from django.urls import path
from django.views.decorators.http import require_POST
from payments import Payout

from insurer.models import Booking, Claim
from insurer.workflows import app, claims, pay_claim


@require_POST
def file_claim(request: HttpRequest) -> JsonResponse:
    form = modelform_factory(Claim, fields=["account", "cents"])(request.POST)
    user = request.headers.get("X-User")  # stands for the application's own login
    if not (user and form.is_valid()):
        raise BadRequest
    claim = form.save()
    payout = Payout(claim.pk, claim.account, claim.cents)
    claims.start(pay_claim, payout, key=f"claim-{claim.pk}", by=user)
    if claim.cents > 10_000_000:  # whatever fails before the commit, nothing is paid
        raise BadRequest("that is more than any policy covers")
    return JsonResponse({"id": claim.pk}, status=201)


def show_claim(request: HttpRequest, id: int) -> JsonResponse:
    if (run := app.sync(app.runs.find(key=f"claim-{id}"))) is None:
        raise Http404
    booked = Booking.objects.filter(claim_id=id).values_list("transfer", flat=True)
    return JsonResponse({"progress": run.progress, "transfers": list(booked)})


urlpatterns = [path("claims", file_claim), path("claims/<int:id>", show_claim)]
