from django.contrib.auth.views import LogoutView
from django.urls import include, path

from etl_defs.portal.web import (
    accounts,
    actions,
    administration,
    delivery,
    delivery_list,
    downloads,
    error_pages,
    submissions,
)

handler400, handler403 = error_pages.bad_request, error_pages.forbidden
handler404, handler500 = error_pages.not_found, error_pages.server_error

_delivery = [
    path("", delivery.page, name="delivery"),
    path("violations/", delivery.violations, name="violations"),
    path("upload/", actions.upload, name="upload"),
    path("assign-file/", actions.assign_file, name="assign-file"),
    path("remove-file/", actions.remove_file, name="remove-file"),
    path("update/", actions.update, name="update"),
    path("confirm/", actions.confirm, name="confirm"),
    path("approve/", actions.approve, name="approve"),
    path("send-back/", actions.send_back, name="send-back"),
    path("export/", actions.export, name="export"),
    path("withdraw/", actions.withdraw, name="withdraw"),
    path("comment/", actions.comment, name="comment"),
    path("files/<int:index>/", downloads.file, name="file"),
    path("template.xlsx", downloads.template, name="template"),
    path("violations.xlsx", downloads.violations, name="violations-workbook"),
    path("report.json", downloads.report, name="report"),
    path("package.zip", downloads.package, name="package"),
]

urlpatterns = [
    path("", delivery_list.page, name="deliveries"),
    path("deliveries/new/", actions.create, name="create"),
    path("deliveries/<int:number>/", include(_delivery)),
    path("people/", administration.people, name="people"),
    path("people/<int:number>/", administration.person, name="person"),
    path("people/<int:number>/password-link/", administration.password_link, name="password-link"),
    path("providers/", administration.providers, name="providers"),
    path("providers/<int:number>/", administration.provider, name="provider"),
    path("providers/<int:number>/rename/", administration.rename_provider, name="rename-provider"),
    path("assignments/<int:number>/", administration.assignment, name="assignment"),
    path("assignments/<int:number>/end/", administration.end_contract, name="end-contract"),
    path("settings/", administration.configure, name="settings"),
    path("mail/", administration.undelivered_mail, name="mail"),
    path("mail/<int:number>/send-again/", administration.send_mail_again, name="send-mail-again"),
    path("mail/<int:number>/dismiss/", administration.dismiss_mail, name="dismiss-mail"),
    path("account/", accounts.ChangePassword.as_view(), name="account"),
    path("sign-in/", accounts.SignIn.as_view(), name="sign-in"),
    path("resume/", submissions.resume, name="resume"),
    path("sign-out/", LogoutView.as_view(), name="sign-out"),
    path("password/", accounts.forgot_password, name="forgot-password"),
    path("password/<uidb64>/<token>/", accounts.ChoosePassword.as_view(), name="choose-password"),
    path("set-up/<token>/", accounts.set_up, name="set-up"),
    path("demo/<key>/", accounts.demo, name="demo"),
]
